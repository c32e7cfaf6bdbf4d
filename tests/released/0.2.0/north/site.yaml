# This site's ORION policy. Only you can change it, and a running agent follows it at once.

format: 1

# Where the agent dials, in turn. It opens no port of its own.
coordinator:
- localhost:18444

# An HTTP CONNECT proxy to dial through, as http://[user:password@]host:port.
proxy: null

# What this site offers, by name. Each dataset has:
#   source: a file, relative to this one, or a mapping of url, table and password_env
#   columns: the only columns that are studied. REVIEW THIS LIST. A patient's key and the visit
# are also read, to count each patient once, and never leave
#   declarations (optional): rename, types, missing, patient and more, as in docs/data.md
#   scheduler (optional): a Dask cluster inside this site, whose workers will see rows
datasets:
  main:
    source: ../north.csv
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
approve_jobs: false

# Refuse jobs on a smaller table.
min_rows: 50

# A category with fewer rows is never modelled on its own.
min_category: 5

# Let no count under min_category be read from a cost, a finding or a count of gaps. Fits then
# see a few values swapped between similar rows, and can differ a little from a local run's.
mask_small_counts: true

# The most causes in one fit.
max_parents: 12

# The most terms in a fit, per row, so that no fit can trace single patients.
terms_per_row: 0.2

# Distinct fits answered about these patients, over all jobs, restarts and changes of limits. A
# repeat is free. A job needs up to 16 x variables², and up to four times that with resamples.
# With null, it is one such job for every 5 rows.
budget: null

# Also release sums of products for a job's final families, with coarse ranges and the labels of
# common categories. Shifts, curves and prediction need them, and they reveal more than costs
# do: read docs/privacy.md first.
release_sums: true

# Distinct families whose sums are released, per offered column. A job needs up to 4 per
# variable. Beyond it, jobs go on without these sums.
sums_budget: 20

# The fewest rows under any basis function in those sums.
min_rows_per_basis: 10

# Also estimate a treatment's effect for a job that asks. This releases the estimate, the arms'
# sizes and events, a Table 1 and the labels of common categories: read docs/privacy.md first.
# Without this key it is off. REVIEW THIS
release_effects: true

# Distinct analyses of an effect. A repeat is free. A job needs 3, or up to 12 where it is
# unsure of the confounders.
effects_budget: 200

# Give no effect where an arm has fewer rows.
min_arm_rows: 10

# Give no effect where an arm has fewer rows with the event, or without it, unless it has none.
# The estimate would reveal that count. At 1, every site counts.
min_effect_cell: 5

# The most cores to use for fits. By default, all.
threads: null

# Draws the masking and the half-samples. Keep it secret, and keep it: results then repeat.
seed: 5108472021917362867
