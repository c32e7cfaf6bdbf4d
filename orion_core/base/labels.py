"""Matching of categorical labels between tables."""

import math
import re
from collections.abc import Iterable, Sequence

from orion_core.base.names import fold_name, normalize_words

OTHER_LEVEL = "(other)"
LEVEL_SEPARATOR = " or "  # joins rare ordinal levels that were merged
_YES = frozenset({"yes", "y", "t", "1", "ja", "j", "oui", "si", "sí", "wahr", "vrai"})
_NO = frozenset({"no", "n", "f", "0", "nein", "nee", "non", "falsch", "faux"})
YES_NO_LABELS = _YES | _NO
_EVENT = _YES | {"dead", "died", "death", "deceased", "event", "positive", "present", "case"}
_NO_EVENT = _NO | {"alive", "living", "survived", "censored", "none", "not", "negative", "absent"}
_NO_EVENT |= {"free", "without", "survivor", "survivors", "surviving", "survive"}
# Under such a name, 1 or yes usually means that there was no event. CNSR is CDISC's.
_CENSORING_NAME = re.compile(r"cnsr|censor|zensi|alive|\bsurvived\b|\bfree\b|\bno event")
_CONTROL_LABEL = re.compile(
    r"(\d[ _])?(placebo|sham|control|untreated|unexposed|none|(usual|standard) care|no treatment)"
)
_BOOLEAN_LABELS = {"true": "yes", "false": "no"}
_DECIMAL = re.compile(r"[-+]?\d{1,15}(\.\d*)?")
# Genotypes are case-sensitive: AA, Aa and aa are three levels.
_GENOTYPE = re.compile(r"([a-z])/?\1", re.IGNORECASE)


def canonicalize_label(text: str) -> str:
    """Return the canonical label, equal for `Female` and ` female.`, and for `1` and `1.0`."""
    if _GENOTYPE.fullmatch(text.strip()):
        return text.strip()
    label = fold_name(text)
    if _DECIMAL.fullmatch(label):
        return format_number_label(float(label))
    label = label.removesuffix(".")
    return _BOOLEAN_LABELS.get(label, label)


def format_number_label(value: float) -> str:
    return f"{value + 0.0:.15g}"


def parse_numbers(labels: Iterable[str]) -> list[float] | None:
    """Return `labels` as finite numbers, or None if any is not one."""
    try:
        numbers = list(map(float, labels))
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def parse_yes_no(label: str) -> str | None:
    """Return "yes" or "no" if `label` is a known synonym of either, and otherwise None."""
    return "yes" if label in _YES else "no" if label in _NO else None


def is_event_label(label: str) -> bool | None:
    """Return whether a label such as `1`, `dead` or `0_no` denotes an event; None if unknown."""
    tokens = set(re.findall(r"[^\W\d_]{2,}", label)) or {label}
    return False if tokens & _NO_EVENT else True if tokens & _EVENT else None


def select_event_label(name: str, labels: Sequence[str]) -> str | None:
    """Return the one of an indicator's `labels` that clearly denotes the event, or else None.

    0 and 1 are clear unless the column's `name` suggests a censoring flag. 1 and 2 never are.
    A letter is clear only beside its opposite: "f" is false beside "t", but failed beside "c".
    """
    meanings = list(map(is_event_label, labels))
    if all(map(parse_yes_no, labels)) and _CENSORING_NAME.search(normalize_words(name)):
        return None
    if len(labels) == 1:
        return labels[0] if meanings[0] else None
    if len(labels) != 2 or meanings[0] == meanings[1]:
        return None
    if None in meanings:
        known = labels[meanings[0] is None]
        if parse_numbers(labels) is not None or (len(known) == 1 and known.isalpha()):
            return None
    return labels[meanings[1] is True or meanings[0] is False]


def select_control_label(labels: Sequence[str]) -> str | None:
    """Return the one of two `labels` that clearly denotes no treatment, or else None."""
    if mapping := map_yes_no(set(labels)):
        return next(label for label in labels if mapping[label] == "no")
    controls = [label for label in labels if _CONTROL_LABEL.fullmatch(label)]
    return controls[0] if len(controls) == 1 else None


def map_yes_no(labels: set[str]) -> dict[str, str] | None:
    """Map each label to "yes" or "no". Return None unless all are synonyms and both occur."""
    mapping = {label: value for label in labels if (value := parse_yes_no(label))}
    return mapping if len(mapping) == len(labels) and len(set(mapping.values())) == 2 else None


def unify_labels(labels: Iterable[str]) -> dict[str, str]:
    """Map each canonical label of one column, from any site, to its level over all sites.

    Synonyms become "yes" and "no" if the column has nothing else, or has both of those words.
    Labels that are all numbers stay, and "f" means false only beside "t".
    """
    unified = {label: label for label in labels}
    synonyms = {label: value for label in unified if (value := parse_yes_no(label))}
    if "t" not in unified:
        synonyms.pop("f", None)
    is_yes_no = len(synonyms) == len(unified) or {"yes", "no"} <= unified.keys()
    return unified | synonyms if is_yes_no and parse_numbers(unified) is None else unified


def find_level_index(label: str, levels: Sequence[str]) -> int | None:
    """Return the index in `levels` of a label from another table, or None if none matches."""
    if label in levels:
        return levels.index(label)
    mapping = map_yes_no(set(levels)) or {w: w for w in ("yes", "no") if w in levels}
    for index, level in enumerate(levels):
        is_synonym = level in mapping and mapping[level] == parse_yes_no(label)
        if is_synonym or label in level.split(LEVEL_SEPARATOR):
            return index
    return None
