"""Drafts of the study lines that answer a question about a role."""

from collections.abc import Mapping, Sequence

from orion_core.analysis.codebook.conflicts import StudyLines
from orion_core.analysis.codebook.variables import Variable
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.messages.describe import ColumnKind, DescribeResponse, ValueFlag

type Descriptions = Mapping[str, DescribeResponse]

_COMPLEMENT_TOLERANCE = 0.05  # of the rows, since the counts are rough


def draft_missing_codes(name: str, codes_by_site: Mapping[str, Sequence[str]]) -> StudyLines:
    sites = {site: {"missing": {name: list(codes)}} for site, codes in codes_by_site.items()}
    return {"sites": sites} if sites else {}


def draft_row_selection(key: str, end: str, descriptions: Descriptions) -> StudyLines:
    """Select the rows by a label, or else take the row at the `end` of an ordered `key`."""
    if any(site.kinds.get(key) is ColumnKind.CATEGORICAL for site in descriptions.values()):
        return {"include": [f"{_quote_name(key)} = '<value>'"]}
    return {"index_row": {end: key}}


def draft_levels(
    variable: Variable, descriptions: Descriptions, study: StudyDefinition
) -> StudyLines:
    """Declare the named levels. A new data dictionary must also list every other variable."""
    names = {fold_name(name): name for site in descriptions.values() for name in site.kinds}
    names.pop(fold_name(variable.name), None)
    others: StudyLines = {} if study.variables else {name: {} for name in sorted(names.values())}
    return {"variables": {variable.name: {"levels": list(variable.levels)}, **others}}


def draft_derived_time(name: str, descriptions: Descriptions) -> StudyLines:
    """Fill the time from a column that has about as many values as the time lacks."""
    for description in descriptions.values():
        values = {fold_name(v.name): v for v in description.values if v.quantiles}
        if (time := values.pop(fold_name(name), None)) and (row_count := description.row_count):
            for other in values.values():
                excess = time.rough_observed_count + other.rough_observed_count - row_count
                is_complement = abs(excess) <= _COMPLEMENT_TOLERANCE * row_count
                if is_complement and ValueFlag.MANY_VALUES in other.flags:
                    columns = ", ".join(map(_quote_name, (name, other.name)))
                    return {"derive": {name: f"COALESCE({columns})"}}
    return {}


def _quote_name(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
