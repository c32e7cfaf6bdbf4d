"""What the responses in a real agent's audit log reveal about individual patients."""

import numpy as np
import polars as pl
import pytest

from orion_core.messages.score import NO_PARENT
from tests.service.support import TABLE, read_audit_records


def collect_scores(records):
    """Return the first field of each family's contribution, keyed by (child, *parents)."""
    scores = {}
    for record in records:
        if record["event"] == "answer" and record["question"] == "score":
            families = record["asked"]["body"]["score"]["families"]
            costs = np.reshape(record["contributed"], (len(families["children"]), -1))[:, 0]
            rows = zip(families["children"], families["parents"], costs.tolist(), strict=True)
            for child, parents, cost in rows:
                names = (families["columns"][i] for i in (child, *parents) if i != NO_PARENT)
                scores[*names] = cost
    return scores


@pytest.mark.parametrize("method", ["refined", "paper"])
def test_resampling_releases_one_score_per_family(shared_federation, create_site, method):
    name, agent = create_site(TABLE)
    shared_federation.client.discover([name], method=method, stability=50)
    first_records = read_audit_records(agent)
    shared_federation.client.discover([name], method=method, stability=20)
    second = collect_scores(read_audit_records(agent)[len(first_records) :])
    assert second
    assert second.items() <= collect_scores(first_records).items()


def test_description_withholds_counts_below_min_category(shared_federation, create_site):
    index = pl.int_range(pl.len())
    table = TABLE.with_columns(
        age=pl.when(index >= 2).then("age"),
        bmi=pl.when(index >= 40).then("bmi"),
        glucose=pl.when(index >= 1).then(pl.col("glucose").cast(str)).otherwise(pl.lit("clotted")),
        sbp=pl.when(index >= 7).then("sbp").otherwise(np.inf),
    )
    name, agent = create_site(table)
    findings = shared_federation.client.discover([name]).findings
    messages = {finding.kind: finding.message for finding in findings}
    assert "a few cells" in messages["unreadable"]
    assert "7 cells" in messages["infinite"]

    bodies = (r["released"].get("body", {}) for r in read_audit_records(agent) if "released" in r)
    description = next(body["describe"] for body in bodies if "describe" in body)
    assert {finding.get("count", 0) for finding in description["findings"]} == {0, 7}
