"""Heuristics that infer a column's role from its name, matched against its normalised words."""

import re
from collections.abc import Collection
from functools import lru_cache

from orion_core.base.names import fold_name, normalize_words

_ID_SUFFIX = r" ?(id|no|nr|num|number|nummer|key|code|identifier|ref)"
_PERSON = (
    r"(pat|patient(en)?|pa[cz]iente|pt|subj(ect)?|suje(t|to)|participant|person|individual"
    r"|respondent|proband)"
)

# These patterns must match the whole name (`matches_name`).
PATIENT_KEY = re.compile(
    rf"(.* )?({_PERSON}{_ID_SUFFIX}|mrn|(medical record|nhs){_ID_SUFFIX})"
    rf"|((id|no|nr|num|cod) )?{_PERSON}|usubjid|subid|ssn|seqn|eid|pseudonym"
)
# A generic key may also identify rows, the studies of a review, or providers.
GENERIC_KEY = re.compile(rf"[prs]?id|identifier|(record|case|study){_ID_SUFFIX}|record")
EXPLICIT_ID = re.compile(rf".+{_ID_SUFFIX}|mrn")
VISIT_NUMBER = re.compile(
    r"(visit|wave|round|session|occasion|cycle|period|time ?point|encounter|instance)"
    rf"({_ID_SUFFIX}| name)?|avisitn?|redcap (event name|repeat instance)"
)
REPEATING_FORM = re.compile(r"redcap repeat instrument")
DEMOGRAPHIC = re.compile(r"(.* )?(sex|gender|age|dob|birth|geschlecht|alter)( .*)?")
CENTRE = re.compile(rf"(centre|center|site|hospital|clinic|study|cohort|country)({_ID_SUFFIX})?")
_VISIT_TIME = re.compile(
    r"((study|visit) )?(day|week|month|year)|((visit|admission|admit|exam|sample|lab) )?date"
    r"|date of (visit|admission)|admitted|timestamp"
)
_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|mrn|ssn|identifier)( \d+)?|id .*|unnamed \d+|(sub|u?subj|pat|p|e)id"
    r"|(patient|subject|participant|record|case|row|study|encounter|sample|hospital|nhs)"
    r"( ?(id|no|nr|num|number|key|code))?"
)
_CATEGORY_CODE = re.compile(r".+ (id|code|cd)|((treatment|study|trial) )?arm( ?(cd|n|no))?")
_DATE = re.compile(r"(.* )?(\w*(?<!up)(?<!candi)date|\w*datum|datetime|timestamp|dob)( .*)?")

# These patterns may match anywhere in the name (`contains_keyword`).
DURATION = re.compile(
    r"\b(dur|duration|length|stay|los|wait|waiting|delay|elapsed|to|until|since|days|hours)\b"
)
EVENT = re.compile(
    r"\b(dt|dat|dte|dod|admi(t|tted|ssion)|discharged?|birth|born|death|died|onset|start|end"
    r"|visit|seen|enrol+(ed|ment)|diagnos(ed|is)|surgery|randomi[sz](ed|ation))\b|.* (at|on)$"
)
LARGE_QUANTITY = re.compile(r"\b(price|salary|wages?|income|pay|earnings|wbc|platelets?)\b")
CODED = re.compile(r"\b(code|icd|dx|diag\w*|zip|postcode|drg|cpt|opcs)\b")
_AMOUNT = re.compile(
    r"\b(dos(e|es|is|age)|mg|units|count|amount|costs?|charges?|(pack ?)?years|months|weeks|days"
    r"|nights|minutes|visits|admissions|stays|cig\w*|packs|drinks|cycles)\b"
)
_NEVER_ZERO = re.compile(r"\b(age|gestation\w*|platelets?|[wr]bc|cells?|dl|l)\b")
# With fewer distinct values, a column such as ward_id is categorical.
_MIN_IDENTIFIER_VALUES = 20


@lru_cache(maxsize=8192)  # Sites share most of their column names.
def matches_name(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(normalize_words(name)))


def contains_keyword(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(normalize_words(name)))


def match_names(pattern: re.Pattern[str], names: Collection[str]) -> list[str]:
    """Return the `names` that fully match `pattern`, sorted ignoring case."""
    return sorted((name for name in names if matches_name(pattern, name)), key=fold_name)


def find_visit_columns(names: Collection[str]) -> list[str]:
    """Return the visit number columns or, if there are none, at most one visit time column."""
    return match_names(VISIT_NUMBER, names) or match_names(_VISIT_TIME, names)[:1]


def is_named_identifier(name: str, distinct_count: int) -> bool:
    return distinct_count >= _MIN_IDENTIFIER_VALUES and matches_name(_IDENTIFIER, name)


def is_named_category(name: str, distinct_count: int) -> bool:
    """Return whether numbers under `name`, such as gender_concept_id or arm, are codes."""
    return distinct_count < _MIN_IDENTIFIER_VALUES and matches_name(_CATEGORY_CODE, name)


def is_amount_name(name: str) -> bool:
    """Return whether `name` denotes an amount, for which 0 is valid and 45,000 is not a date."""
    return contains_keyword(_AMOUNT, name) and not contains_keyword(_NEVER_ZERO, name)


def is_date_name(name: str) -> bool:
    return matches_name(_DATE, name) and not contains_keyword(DURATION, name)
