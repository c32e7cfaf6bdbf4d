"""What a result says about the rows that it used."""

from orion_core.base.names import format_names
from orion_core.results.result import BaseResult
from orion_core.views.attrition import describe_cohort


def describe_held_back_rows(result: BaseResult) -> list[str]:
    """Return a paragraph on the sites that did not serve their whole table, if there are any."""
    sites = sorted(
        name for name, version in result.data_versions.items() if not version.is_complete
    )
    if not sites:
        return []
    return [
        f"Some rows were held back at {format_names(sites)}. A site does this until its table has "
        "changed enough, since comparing two nearly equal versions would reveal single patients."
    ]


def describe_rows(result: BaseResult) -> list[str]:
    """Return the opening paragraphs of a methods section."""
    return [*describe_cohort(result), *describe_held_back_rows(result)]
