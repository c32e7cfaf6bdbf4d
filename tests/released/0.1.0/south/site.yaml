# This site's ORION policy. Only you can change it, and a running agent follows it at once.

format: 1

# Where the agent dials, in turn. It opens no port of its own.
coordinator:
- localhost:18444

# An HTTP CONNECT proxy to dial through, as http://[user:password@]host:port.
proxy: null

# What this site offers, by name. Each dataset has:
#   source: a file, relative to this one, or a mapping of url, table and password_env
#   columns: the only columns that are read. REVIEW THIS LIST
#   declarations (optional): rename, types, grades and missing, as in docs/data.md
#   scheduler (optional): a Dask cluster inside this site, whose workers will see rows
datasets:
  main:
    source: ../south.csv
    columns:
    - age
    - bmi
    - glucose
    - sbp

# The analysts served, by the name on their token. "*" serves whoever the coordinator's admin
# grants this site to. REVIEW THIS LIST
analysts:
- admin
- analyst

# Refuse every question, of running jobs too.
paused: false

# Hold each job until someone runs `orion site approve`.
approve_jobs: true

# Refuse jobs on a smaller table.
min_rows: 50

# A category with fewer rows is never modelled on its own.
min_category: 5

# The most causes in one fit.
max_parents: 12

# The most terms in a fit, per row, so that no fit can trace single patients.
terms_per_row: 0.2

# Distinct fits answered per version of a dataset, over all jobs and restarts. A repeat is free.
# A job needs up to 16 x variables² x (1 + resamples), so the default admits 100 variables with
# 100 resamples. Lower it to suit your study.
budget: 50000000

# Also release sums of products for a job's final families, with coarse ranges and the labels of
# common categories. Shifts, curves and prediction need them, and they reveal more than costs
# do: read docs/privacy.md first.
release_sums: true

# Distinct families whose sums are released, per offered column and version of a dataset. A job
# needs up to 4 per variable. Beyond it, jobs go on without these sums.
sums_budget: 20

# The fewest rows under any basis function in those sums.
min_rows_per_basis: 10

# The most cores to use for fits. By default, all.
threads: null

# Draws the half-samples. Keep it secret, and keep it: results then repeat.
seed: 852707459628119387
