"""The text of each kind of finding. The receiver formats it, so that no free text leaves a site."""

import json
import re

from orion_core.base.constants import MAX_LEVELS
from orion_core.base.names import format_names
from orion_core.messages.findings import (
    COUNTING_KINDS,
    MASKED_COUNT,
    SENTINEL_KINDS,
    SENTINEL_VALUES,
    Finding,
    FindingKind,
)
from orion_core.results.base import Note

_SWAP_HINT = "To analyse {column} instead, exclude a column from which it is derived."
_KEEP_HINT = "To read the column unchanged, declare `missing: {{{name}: []}}`."
_DICTIONARY_HINT = (
    "If they are valid, add a `recode` or widen the variable's `levels` or `range`. If they mean "
    "unknown, declare them under `missing`."
)
_NO_ACTION = "No action is needed."

# The message and the hint for each kind of finding.
_TEMPLATES: dict[FindingKind, tuple[str, str]] = {
    FindingKind.CONSTANT: (
        "{column} is constant here, so this site provides no evidence on its edges.",
        "If the value means unknown, declare it under `missing`. If the column is a checkbox whose "
        "blank means no, declare it `binary`.",
    ),
    FindingKind.NEARLY_CONSTANT: (
        "{column} is nearly constant, so this site cannot assess its edges.",
        "No action is needed, unless the site can supply more rows.",
    ),
    FindingKind.EMPTY: (
        "{column} has too few values for this site to model it alone.",
        "If the site has more values, check the export and the codes declared under `missing`.",
    ),
    FindingKind.IDENTIFIER: (
        "{column} looks like an identifier and is excluded.",
        "If it is a measurement, declare `types: {{{name}: numeric}}`.",
    ),
    FindingKind.DATE: (
        "{column} holds dates or times and is excluded.",
        "To analyse it, derive a numeric column, such as age or days since admission.",
    ),
    FindingKind.FREE_TEXT: (
        "{column} holds free text and is excluded.",
        "To analyse it, recode it into a few categories.",
    ),
    FindingKind.TOO_MANY_LEVELS: (
        "{column} has too many levels, or too few rows per level, and is excluded.",
        f"To analyse it, group the levels into at most {MAX_LEVELS} frequent categories.",
    ),
    FindingKind.TWO_NUMBERS: (
        "{column} holds two numbers in each cell, as in 120/80, and is excluded.",
        "To analyse them, split it into two columns.",
    ),
    FindingKind.REPEATED_NAME: (
        "{column} is the name of several columns, which are all excluded.",
        "To analyse one of them, give it a unique name.",
    ),
    FindingKind.ORDER_OF_VISITS: ("{column} indexes a patient's rows and is excluded.", _NO_ACTION),
    FindingKind.UNSUPPORTED: (
        "{column} holds lists, records or binary data and is excluded.",
        "To analyse it, store one number or label in each cell.",
    ),
    FindingKind.IGNORED: (
        "{column} is excluded, as declared.",
        "To analyse it, remove its entry under `types`.",
    ),
    FindingKind.FOLLOW_UP: (
        "{column} is the follow-up time of {others}, as declared. The two form one time-to-event "
        "variable, which has the event's name and cannot be a cause.",
        "To analyse them separately, remove the entry under `follow_up`.",
    ),
    FindingKind.LIKELY_FOLLOW_UP: (
        "{column} and {others} look like an event and its follow-up time. As separate variables "
        "they produce false edges, and longer follow-up appears as a shift.",
        "If they are, declare `follow_up: {{{name}: {second}}}`.",
    ),
    FindingKind.DUPLICATE: (
        "{column} duplicates {others}, possibly in other units or labels.",
        _SWAP_HINT,
    ),
    FindingKind.FORMULA: ("{column} is an exact function of {others}, up to rounding.", _SWAP_HINT),
    FindingKind.GROUPING: ("{column} is only a grouping of the values of {others}.", _SWAP_HINT),
    FindingKind.DUMMIES: (
        "{others} are mutually exclusive indicators of one categorical variable, {column}.",
        "To analyse one of them alone, name it in the knowledge or among the variables.",
    ),
    FindingKind.RARE_LEVELS: (
        "{column} has {count} level{s} too rare to model. Rare ordinal levels are merged with an "
        "adjacent level. Other rare levels are pooled, or read as missing if still too rare.",
        "Correct any misspelt labels, or merge rare ones into broader categories.",
    ),
    FindingKind.MERGED_SPELLINGS: (
        "{column} has labels that differ only in spelling, such as letter case. They are merged.",
        "If they are different categories, give them clearly different labels.",
    ),
    FindingKind.DETECTION_LIMIT: (
        "{column} has a detection limit, such as <0.5, in {count} cell{s}, read as the limit.",
        "No action is needed, unless another value should be substituted.",
    ),
    FindingKind.UNREADABLE: (
        "{column} is numeric, but has text or another unit in {count} cell{s}, read as missing.",
        "Correct those cells, or declare their text under `missing`.",
    ),
    FindingKind.OUTSIDE_DICTIONARY: (
        "{column} has {count} value{s} outside the study's dictionary, read as missing.",
        _DICTIONARY_HINT,
    ),
    FindingKind.EXCLUDED_AS_INVALID: (
        "{column} has {count} value{s} outside the study's dictionary, which excluded the row{s} "
        "from the cohort.",
        _DICTIONARY_HINT,
    ),
    FindingKind.UNDECIDED: (
        "{column} is missing in {count} row{s}, where its expression lacks one of its inputs. "
        "These rows may all have one true value, so leaving them out can bias an estimate.",
        "If a missing input means no, as a missing date of death does, use COALESCE(..., FALSE).",
    ),
    FindingKind.UNORDERED_ROWS: (
        "{column} is missing in a row of {count} patient{s}, so `index_row` skipped that row.",
        "Check that those rows are not the intended index rows.",
    ),
    FindingKind.INFINITE: (
        "{column} is infinite in {count} cell{s}, read as missing.",
        "Look for a division by zero or a logarithm of zero in the export.",
    ),
    FindingKind.CLIPPED: (
        "{column} has {count} value{s} well outside the range of the others. Graph fits clip such "
        "a value to a limit.",
        "If they are errors, correct them, or give the variable a `range` in the study.",
    ),
    FindingKind.OUTLIERS: (
        "{column} has {count} value{s} far outside the range of the others. Graph fits replace "
        "such a value with the column's mean.",
        "Correct any data entry errors, or give the variable a `range` in the study.",
    ),
    FindingKind.SENTINEL: (
        "{column} holds {code}, a common missing-value code, far from all its other values. It is "
        "read as missing.",
        "Confirm it with `missing: {{{name}: {code}}}`, or keep it as a value with "
        "`missing: {{{name}: []}}`.",
    ),
    FindingKind.LIKELY_SENTINEL: (
        "{column} holds {code}, an outlying value that is probably an undeclared missing-value "
        "code. It is read as a value.",
        "If it means unknown, declare `missing: {{{name}: {code}}}`.",
    ),
    FindingKind.SHARED_SENTINEL: (
        "{column} holds a non-response code, inferred from the same rows of {others}. It is read "
        "as missing, except that an effect adjusts for a typical measurement as recorded.",
        _KEEP_HINT,
    ),
    FindingKind.IMPUTED_VALUES: (
        "{column} equals its mean in many rows, as after mean imputation. Graph fits read "
        "them as missing.",
        _KEEP_HINT,
    ),
    FindingKind.SECOND_UNIT: (
        "{column} is in a second unit in some rows, which are read as missing.",
        "Convert them in the export. " + _KEEP_HINT,
    ),
    FindingKind.SKIPPED: (
        "{column} applies only for some values of the filter question {others}, which is treated "
        'as its cause. Where it does not apply, it is read as zero, no or "not asked".',
        _KEEP_HINT,
    ),
    FindingKind.CHECKBOX: (
        "{column} holds one value or a blank, like a checkbox. A blank is read as no.",
        _KEEP_HINT,
    ),
    FindingKind.VISIT: (
        "Visit {count} provides {columns}. No variable of a later visit can cause them.",
        _NO_ACTION,
    ),
    FindingKind.REPEATED_PATIENTS: (
        "Several rows{by} belong to one patient, for {count} patient{s}. Each patient counts once, "
        "with each column's first recorded value: in visit order if a column gives it, and "
        "otherwise from the most complete row.",
        "To analyse numbered visits over time, declare `visits`. If each row is a different "
        "patient, declare `patient: []`.",
    ),
    FindingKind.MISSING_PATIENT_IDS: (
        "Excluded {count} row{s} without a patient identifier, in a table with repeated patients.",
        "Provide the patient identifier in every row.",
    ),
    FindingKind.SKIPPED_ROWS: (
        "Skipped {count} row{s} of titles, units, repeated headers, totals or footnotes.",
        "If the column names were taken from the wrong row, declare `header_row`.",
    ),
    FindingKind.SHORT_ROWS: (
        "The last columns are absent from {count} row{s}, and are read as missing there.",
        "Check that the export is complete and that no earlier cell of those rows is omitted.",
    ),
    FindingKind.UNNAMED_COLUMNS: (
        "Excluded {count} column{s} without a name.",
        "To analyse a column, name it in the header.",
    ),
    FindingKind.REPEATED_ROWS: (
        "About {count}% of the rows are exact duplicates. Each distinct row counts once.",
        "If they are different patients, declare `patient: []`.",
    ),
}


def _quote_yaml(name: str) -> str:
    """Return `name`, quoted if necessary, so that a hint can be pasted into a declarations file."""
    return name if re.fullmatch(r"\w[\w ./()%-]*", name) else json.dumps(name, ensure_ascii=False)


def describe_finding(finding: Finding, site: str | None) -> Note:
    name, *others = finding.columns or ("",)
    is_sentinel = finding.kind in SENTINEL_KINDS and 0 <= finding.count < len(SENTINEL_VALUES)
    is_masked = finding.kind in COUNTING_KINDS and finding.count == MASKED_COUNT
    message, hint = (
        template.format(
            name=_quote_yaml(name),
            column=repr(name),
            columns=format_names(finding.columns),
            by=f" with the same {format_names(finding.columns)}" if finding.columns else "",
            others=format_names(others),
            second=_quote_yaml(others[0]) if others else "",
            count="a few" if is_masked else f"{finding.count:,}",
            s="" if finding.count == 1 else "s",
            code=SENTINEL_VALUES[finding.count] if is_sentinel else "a number",
        )
        for template in _TEMPLATES[finding.kind]
    )
    columns = list(finding.columns)
    return Note(kind=finding.kind.value, site=site, columns=columns, message=message, remedy=hint)
