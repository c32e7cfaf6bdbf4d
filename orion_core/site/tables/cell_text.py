"""Normalisation of cell text: missing-value markers, non-responses and canonical labels."""

import re
import string

from orion_core.base.labels import canonicalize_label
from orion_core.base.names import fold_name

# "None" is deliberately absent: it is the lowest level of many ordinal scales.
MISSING_MARKERS = frozenset(
    {"", "?", "??", ".", "..", "-", "--", "---", "–", "—", "*", "**", "***"}
    | {"na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "\\n"}
    | {"missing", "unknown", "not known", "not recorded", "not available"}
    | {"don't know", "don’t know", "dont know", "do not know", "not asked", "not answered"}
    | {"no answer", "not stated", "prefer not to answer", "prefer not to say"}
    # HL7 null flavours, which REDCap uses, and the extended missing values of Stata and SAS.
    | {"unk", "nask", "asku", "navu"}
    | {f".{letter}" for letter in string.ascii_lowercase}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# A non-response can be a level of a categorical column, but not of an ordinal or numeric one.
_NON_RESPONSE = re.compile(
    r"\b(refus\w+|declined to|unknown|missing|not sure|unsure|inapplicable|skipped|dk"
    r"|n[o'’]t (know|say|applicable|ascertained|assess\w*|answer\w*|done|reported)"
    r"|keine angabe|k\.a|wei(ss|ß) nicht|unbekannt|verweigert|ne sai[st] pas|nsp|inconnue?|refus"
    r"|sans réponse|no sabe|no contesta|ns/nc|desconocid[oa]|não sabe|non s[oa]|sconosciut[oa]"
    r"|weet niet|onbekend|vet (ej|ikke)|okänd|ukjent)\b"
)


def is_missing_marker(text: str) -> bool:
    return fold_name(text) in MISSING_MARKERS


def is_non_response(label: str) -> bool:
    """Return whether `label` denotes a refusal or an unknown value instead of a scale point."""
    folded = fold_name(label)
    return folded in MISSING_MARKERS - {"-", "--", "---"} or bool(_NON_RESPONSE.search(folded))


def get_missing_markers(declared_missing: tuple[str, ...]) -> frozenset[str]:
    return MISSING_MARKERS.union(marker.strip().lower() for marker in declared_missing)


def normalize_label(text: str) -> str:
    """Return the canonical label, or the missing-value marker that `text` is."""
    return fold_name(text) if is_missing_marker(text) else canonicalize_label(text)
