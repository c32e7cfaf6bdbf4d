"""The baseline methods, each of which runs in a subprocess with its own pinned environment."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.cases.case import BenchmarkCase
from benchmarks.cases.networks import NETWORKS
from benchmarks.measurements import Measurement
from benchmarks.metrics import compute_target_f1, evaluate_graph

ADAPTERS_SCRIPT = Path(__file__).with_name("adapters.py")
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
NO_PROGRESS_BARS = {"TQDM_DISABLE": "1"}
# The numerical libraries are pinned too, because they account for most of a baseline's run time.
NUMPY, SCIPY, SKLEARN = "numpy==2.2.6", "scipy==1.17.1", "scikit-learn==1.9.1"
CAUSALCHANGE = ("causalchange==0.1.1", "numpy==1.26.4", SCIPY, SKLEARN)
ANDREY, CAUSAL_LEARN = ("andrey-core==0.10.0", NUMPY, SCIPY), "causal-learn==0.1.4.8"

MULTI_SITE_FAMILIES = (
    *("cut", "interact", "small", "selected", "linear", "null", "shift", "clinical"),
    *("paper5", "paper10", "sachs", "light_tunnel"),
)
LATENT_FAMILIES = ("hidden", "patients")
OTHER_FAMILIES = (*LATENT_FAMILIES, *NETWORKS)
COMPARED_FAMILIES = (*MULTI_SITE_FAMILIES, *OTHER_FAMILIES)


@dataclass(frozen=True)
class BaselineMethod:
    label: str
    adapter: str
    requirements: tuple[str, ...]
    families: tuple[str, ...] = MULTI_SITE_FAMILIES  # The families that it runs on by default.

    def run_cases(self, cases: Sequence[BenchmarkCase], timeout: float) -> list[Measurement]:
        """Run on one thread, and return the metrics of each case up to the first failure."""
        command = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python=3.11"]
        command += ["--no-compile-bytecode", *(f"--with={pin}" for pin in self.requirements)]
        command += ["python", "-W", "ignore", str(ADAPTERS_SCRIPT), self.adapter, str(timeout)]
        with TemporaryDirectory() as directory:
            for index, case in enumerate(cases):
                np.savez(Path(directory, f"{index:06}.npz"), *_extract_complete_rows(case))
            environment = os.environ | ONE_THREAD | NO_PROGRESS_BARS
            outputs = json.loads(subprocess.check_output([*command, directory], env=environment))
        return list(map(_evaluate_output, cases, outputs, strict=False))


BASELINES = {
    baseline.adapter: baseline
    for baseline in (
        BaselineMethod("TOPIC", "topic", CAUSALCHANGE),
        BaselineMethod("LINC", "linc", CAUSALCHANGE),
        BaselineMethod("GnIES", "gnies", ("gnies==0.3.3", NUMPY)),
        BaselineMethod("LiNGAM", "lingam", ("lingam==1.13.0", NUMPY, "scipy==1.13.1", SKLEARN)),
        BaselineMethod("CD-NOD", "cdnod", (CAUSAL_LEARN, NUMPY, SCIPY)),
        BaselineMethod("permscore", "permscore", ("permscore==0.1.0", NUMPY, SCIPY)),
        BaselineMethod("FLOP", "flop", ("flopsearch==0.3.0", NUMPY)),
        BaselineMethod("CAM-UV", "camuv", (CAUSAL_LEARN, "pygam==0.12.0", NUMPY), LATENT_FAMILIES),
        BaselineMethod("FCI", "fci", ANDREY, OTHER_FAMILIES),
        BaselineMethod("MIIC", "miic", ("pyagrum==3.3.1", "pandas==3.1.2", NUMPY), OTHER_FAMILIES),
        BaselineMethod("BOSS", "boss", ANDREY, COMPARED_FAMILIES),
    )
}


def _sort_sites(case: BenchmarkCase) -> list[str]:
    """Put the sites without an intervention first, because permscore needs a control site."""
    return sorted(case.tables, key=lambda site: bool(case.truth.targets.get(site)))


def _list_shared_columns(case: BenchmarkCase) -> list[str]:
    """List the columns that every site measured, sorted by name to conceal the causal order."""
    return [
        name
        for name in sorted(case.truth.variables)
        if all(name in table and table[name].count() for table in case.tables.values())
    ]


def _extract_complete_rows(case: BenchmarkCase) -> list[np.ndarray]:
    """Return each site's rows without missing values, with categories encoded as integers."""
    tables = [case.tables[site].select(_list_shared_columns(case)) for site in _sort_sites(case)]
    pooled = pl.concat(tables, how="vertical_relaxed").with_columns(cs.string().rank("dense"))
    offsets = np.cumsum([table.height for table in tables])[:-1]
    arrays = np.split(pooled.cast(pl.Float64).to_numpy(), offsets)
    return [rows[~np.isnan(rows).any(axis=1)] for rows in arrays]


def _evaluate_output(case: BenchmarkCase, output: Measurement) -> Measurement:
    if "failure" in output:
        return output
    names, sites = _list_shared_columns(case), _sort_sites(case)
    output = {"oriented": output["edges"], "confounded": []} | output
    edges, oriented, confounded = (
        [(names[first], names[second]) for first, second in output[key]]
        for key in ("edges", "oriented", "confounded")
    )
    targets = [(sites[site], names[variable]) for site, variable in output.get("targets", [])]
    return {
        **evaluate_graph(case.truth, edges, oriented, confounded),
        "target_f1": compute_target_f1(case.truth, targets) if "targets" in output else None,
        "seconds": output["seconds"],
    }
