"""Write the fixtures of a release: `python write.py DIRECTORY`, with that release installed.

The directory's name is the release. Only that release's commands write the files. The one change is
that certificates are valid from 2020 to 2120. PATCHED_MAIN makes that change through private names
of the releases in JOBS, so adapt it when adding a release.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from orion_core import CausesResult
from orion_core.simulation.hospitals import simulate_hospitals

PATCHED_MAIN = """
import datetime, sys, types
if sys.argv[1] == "coordinator":
    from coordinator import authority
    draft, start = authority._draft, datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    authority.datetime = types.SimpleNamespace(now=lambda zone: start)
    authority._draft = lambda name, key, life, **rest: draft(
        name, key, datetime.timedelta(days=36525), **rest
    )
from orion_cli.main import main
main()
"""
SITES = ("north", "south", "west")
# For each release, the result files and the options of the jobs that write them.
JOBS = {
    "0.1.0": {"result.json": ["--stability=2"], "causes.json": ["--causes-of=sbp"]},
    "0.2.0": {
        "result.json": ["--stability=2", "--row-charge=0.003"],
        "causes.json": ["--causes-of=sbp"],
        "effect.json": ["--effect", "bmi", "sbp", "--adjust=age"],
    },
}


def start_command(*arguments):
    command = [sys.executable, "-c", PATCHED_MAIN, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def run_command(*arguments):
    process = start_command(*arguments)
    output = process.communicate()[0].strip()
    assert process.returncode == 0, arguments
    return output


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def create_tokens(admin_token):
    tokens = {"admin": admin_token}
    for name in ("analyst", "revoked"):
        grants = [f"--site={site}" for site in SITES]
        tokens[name] = run_command("coordinator", "token", "create", name, *grants)
    last_token_id = run_command("coordinator", "token", "list").split()[-6]
    run_command("coordinator", "token", "revoke", last_token_id)
    Path("tokens.json").write_text(json.dumps(tokens, indent=2) + "\n")
    return tokens


def enrol_site(site, table):
    table.select("age", "bmi", "glucose", "sbp").write_csv(f"{site}.csv")
    invitation = run_command("coordinator", "invite", site)
    run_command("site", "join", invitation, f"{site}.csv", "--dir", site)
    replace_text(Path(site, "site.yaml"), str(Path.cwd()), "..")
    replace_text(Path(site, "site.yaml"), "release_sums: false", "release_sums: true")


def run_approved_job(output_file, options):
    job_id = run_command("job", "submit", "--detach", "--purpose=Blood pressure", *options)
    while job_id not in run_command("site", "jobs", "--dir", "south"):
        time.sleep(1)
    run_command("site", "approve", job_id, "--dir", "south")
    run_command("job", "watch", job_id, "--out", output_file)


def write_fixtures(release):
    os.environ |= {
        "LOGNAME": "orion",
        "ORION_COORDINATOR_DIR": "coordinator",
        "ORION_URL": "https://localhost:18443",
        "ORION_CA": "coordinator/ca.pem",
    }
    admin_token = run_command("coordinator", "init", "--rest-port=18443", "--agent-port=18444")
    servers = [start_command("coordinator", "run")]
    try:
        os.environ["ORION_TOKEN"] = create_tokens(admin_token)["analyst"]
        tables = simulate_hospitals(rows=300).tables
        for site in SITES:
            enrol_site(site, tables[site])
            servers.append(start_command("site", "run", "--dir", site))
        run_command("site", "pause", "--dir", "north")
        run_command("site", "resume", "--dir", "north")
        replace_text(Path("south/site.yaml"), "approve_jobs: false", "approve_jobs: true")
        for output_file, options in JOBS[release].items():
            run_approved_job(output_file, options)
        run_command("coordinator", "revoke", "west")
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()

    CausesResult.load("causes.json").model.save("model.json")
    run_command("predict", "model.json", "north.csv", "--out", "predicted.csv")
    if release != "0.1.0":
        run_command("coordinator", "backup", "coordinator.zip")
        run_command("site", "backup", "north.zip", "--dir", "north")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_fixtures(Path.cwd().name)
