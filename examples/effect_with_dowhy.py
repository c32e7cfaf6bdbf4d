# /// script
# requires-python = "==3.14.*"  # DoWhy's solvers have no wheels for 3.15
# dependencies = ["dowhy>=0.14", "networkx", "pandas"]
# ///
"""Estimate a linear effect with DoWhy, from an exported graph and one site's table.

    orion export result.json --site north --out north.graphml
    uv run examples/effect_with_dowhy.py north.graphml north.csv dose stay

The graph determines the adjustment set. Estimation needs patient rows, so run this at the site.
"""

import argparse
from pathlib import Path

import networkx as nx
import pandas as pd
from dowhy import CausalModel

NOT_IDENTIFIED = (
    "No adjustment set is valid for this graph. Orient any undirected edges with knowledge. "
    "A confounded pair needs its common cause to be measured."
)


def estimate_linear_effect(
    graph_file: Path, table_file: Path, treatment: str, outcome: str
) -> tuple[float, list[str]]:
    """Return the effect of one unit of `treatment` on `outcome`, and the adjustment set.

    Raises ValueError if an undirected edge or a latent confounder prevents identification.
    """
    # The export writes an undirected edge in both directions, which DoWhy rejects as a cycle. It
    # writes a latent confounder as a parent that is not a column of the table.
    graph = nx.read_graphml(graph_file)
    model = CausalModel(pd.read_csv(table_file), treatment, outcome, graph=graph)
    try:
        estimand = model.identify_effect()
    except nx.NetworkXError as error:
        raise ValueError(NOT_IDENTIFIED) from error
    if not estimand.estimands or estimand.estimands.get("backdoor") is None:
        raise ValueError(NOT_IDENTIFIED)
    estimate = model.estimate_effect(estimand, method_name="backdoor.linear_regression")
    return float(estimate.value), estimand.get_backdoor_variables()


def main() -> None:
    parser = argparse.ArgumentParser(description="Estimate a linear effect with DoWhy.")
    parser.add_argument("graph_file", type=Path, help="GraphML written by `orion export`")
    parser.add_argument("table_file", type=Path, help="the site's table, as CSV")
    parser.add_argument("treatment")
    parser.add_argument("outcome")
    try:
        effect, adjustment_set = estimate_linear_effect(**vars(parser.parse_args()))
    except ValueError as error:
        parser.exit(2, f"{error}\n")
    print(f"Adjusted for {', '.join(adjustment_set) or 'nothing'}: {effect:+.3f} per unit")


if __name__ == "__main__":
    main()
