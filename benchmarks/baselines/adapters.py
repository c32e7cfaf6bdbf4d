"""Run one baseline on one family of cases, and print the outputs as JSON.

    python adapters.py ADAPTER TIMEOUT DIRECTORY

This script runs on Python 3.11 in the baseline's environment, so it imports nothing from the
project. Each `load_` function imports its package and returns the function to time.

DIRECTORY has one .npz file per case, with one array per site and a control site first. In the
output, edges are (cause, effect) and targets are (site, variable), as indices. "oriented" lists
the edges that the baseline orients, by default all. Times are CPU seconds on one thread.
"""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

Sites = list[np.ndarray]
Output = dict[str, Any]
GraphLearner = Callable[[Sites], Output]

# The time and memory of a kernel independence test are quadratic in the row count.
MAX_KERNEL_TEST_ROWS = 1000


class BaselineTimeout(BaseException):
    """A timeout that a baseline's `except Exception` cannot catch."""


def load_topic() -> GraphLearner:
    import pandas as pd
    from causalchange import Topic

    def learn_graph(sites: Sites) -> Output:
        pooled = pd.DataFrame(np.vstack(sites)).rename(columns=str)
        return _convert_digraph(Topic(score_type="gam", seed=0).fit(pooled).graph_)

    return learn_graph


def load_linc() -> GraphLearner:
    import pandas as pd
    from causalchange import Linc

    def learn_graph(sites: Sites) -> Output:
        pooled = pd.DataFrame(np.vstack(sites)).rename(columns=str)
        pooled["context"] = _build_site_indices(sites)
        return _convert_digraph(Linc(score_type="spline", seed=0).fit(pooled).graph_)

    return learn_graph


def load_cdnod() -> GraphLearner:
    from causallearn.search.ConstraintBased.CDNOD import cdnod

    def learn_graph(sites: Sites) -> Output:
        # Entry (i, j) is the mark at i: -1 for a tail, 1 for a head. The last node is the site.
        marks = cdnod(np.vstack(sites), _build_site_indices(sites)[:, None]).G.graph[:-1, :-1]
        return _convert_pdag((marks == -1) | ((marks == 1) & (marks.T == 1)))

    return learn_graph


def load_lingam() -> GraphLearner:
    from lingam import MultiGroupDirectLiNGAM

    def learn_graph(sites: Sites) -> Output:
        # The shape is (sites, effects, causes). Keep the edges of at least half of the sites.
        matrices = np.array(MultiGroupDirectLiNGAM().fit(sites).adjacency_matrices_)
        return {"edges": _list_edges(np.mean(matrices != 0, axis=0).T >= 0.5)}

    return learn_graph


def load_gnies() -> GraphLearner:
    from gnies import fit

    return lambda sites: _convert_pdag(fit(sites)[1] != 0)


def load_permscore() -> GraphLearner:
    from permscore import fit

    def learn_graph(sites: Sites) -> Output:
        result = fit(sites)
        targets = [(site, int(node)) for site, node in result.targets.items() if node is not None]
        return {"edges": result.edges(), "targets": targets}

    return learn_graph


def load_flop() -> GraphLearner:
    from flopsearch import flop

    def learn_graph(sites: Sites) -> Output:
        pooled = np.vstack(sites)
        standardised = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
        return _convert_pdag(flop(standardised, 2.0, restarts=50) != 0)

    return learn_graph


def load_boss() -> GraphLearner:
    from andrey import boss

    return lambda sites: _convert_marks(boss(np.vstack(sites), lambda_value=2).structure.to_numpy())


def load_fci() -> GraphLearner:
    from andrey import fci

    def learn_graph(sites: Sites) -> Output:
        pooled = np.vstack(sites)
        test = "gsq" if all(map(_is_categorical, pooled.T)) else "fisherz"
        return _convert_marks(fci(pooled, alpha=0.01, indep_test=test).structure.to_numpy())

    return learn_graph


def load_miic() -> GraphLearner:
    import pandas as pd
    import pyagrum

    pyagrum.setNumberOfThreads(1)

    def bin_column(column: np.ndarray) -> np.ndarray:
        if _is_categorical(column):
            return column
        return np.searchsorted(np.quantile(column, [0.2, 0.4, 0.6, 0.8]), column)

    def learn_graph(sites: Sites) -> Output:
        columns = {f"v{i}": bin_column(column) for i, column in enumerate(np.vstack(sites).T)}
        learner = pyagrum.BNLearner(pd.DataFrame(columns).astype(int))
        learner.useMIIC()
        graph = learner.learnPDAG()
        oriented = sorted(graph.arcs())
        return {"edges": [*oriented, *sorted(graph.edges())], "oriented": oriented}

    return learn_graph


def load_camuv() -> GraphLearner:
    from causallearn.search.FCMBased.lingam.CAMUV import execute

    def learn_graph(sites: Sites) -> Output:
        sample = np.random.default_rng(0).permutation(np.vstack(sites))[:MAX_KERNEL_TEST_ROWS]
        parents, confounded = execute(sample, 0.01, 3)
        edges = [(cause, effect) for effect, causes in enumerate(parents) for cause in causes]
        return {"edges": edges, "confounded": list(map(sorted, confounded))}

    return learn_graph


def _is_categorical(column: np.ndarray) -> bool:
    return len(np.unique(column)) <= 10 and bool(np.all(column % 1 == 0))


def _build_site_indices(sites: Sites) -> np.ndarray:
    return np.repeat(np.arange(len(sites)), [len(rows) for rows in sites])


def _convert_digraph(graph: Any) -> Output:
    return {"edges": [[int(cause), int(effect)] for cause, effect in graph.edges]}


def _convert_pdag(adjacency: np.ndarray) -> Output:
    return {"edges": _list_edges(adjacency), "oriented": _list_edges(adjacency & ~adjacency.T)}


def _convert_marks(marks: np.ndarray) -> Output:
    """Convert a matrix whose entry (i, j) is the mark at i: 1 tail, 2 head, 3 unknown."""
    return {
        "edges": _list_edges((marks == 1) | (marks == 3)),
        "oriented": _list_edges((marks == 1) & (marks.T == 2)),
        "confounded": _list_edges((marks == 2) & (marks.T == 2)),
    }


def _list_edges(adjacency: np.ndarray) -> list[list[int]]:
    """List the edges. An undirected edge appears once, from the lower index to the higher."""
    return np.argwhere(adjacency & ~np.tril(adjacency.T)).tolist()


def run_case(learn_graph: GraphLearner, sites: Sites, timeout: float) -> Output:
    signal.signal(signal.SIGPROF, _raise_timeout)
    start = time.process_time()
    try:
        # The timer repeats, because an exception raised inside a finaliser is ignored.
        signal.setitimer(signal.ITIMER_PROF, timeout, 1)
        with redirect_stdout(sys.stderr):
            return {**learn_graph(sites), "seconds": time.process_time() - start}
    except BaselineTimeout:
        return {"failure": f"over {timeout:g} s"}
    except Exception as error:  # noqa: BLE001  The failure is recorded as the baseline's result.
        return {"failure": type(error).__name__}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _raise_timeout(*_: object) -> NoReturn:
    raise BaselineTimeout


def run_family(learn_graph: GraphLearner, directory: Path, timeout: float) -> Iterator[Output]:
    """Yield the output of each case in `directory`, up to and including the first failure."""
    for path in sorted(directory.iterdir()):
        yield (output := run_case(learn_graph, list(np.load(path).values()), timeout))
        if "failure" in output:
            return


if __name__ == "__main__":
    adapter, timeout, directory = sys.argv[1:]
    learner = globals()[f"load_{adapter}"]()
    print(json.dumps(list(run_family(learner, Path(directory), float(timeout)))))
