"""Normalisation of column names, and suggestions for unknown ones."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from orion_core.base.text import format_list

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_INVISIBLE = re.compile("[\u200b\ufeff]")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")
_MAX_LISTED_NAMES = 8


@lru_cache(maxsize=8192)
def clean_name(name: str) -> str:
    """Return `name` in NFC, with whitespace collapsed and control characters removed."""
    visible = _CONTROL.sub(" ", _INVISIBLE.sub("", name))
    return unicodedata.normalize("NFC", " ".join(visible.split()))


@lru_cache(maxsize=8192)
def fold_name(name: str) -> str:
    """Return a comparison key that ignores letter case and whitespace differences."""
    return unicodedata.normalize("NFKC", clean_name(name)).casefold()


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name such as `PatientID`, `patient_id` or `Patient id`."""
    return [word.casefold() for word in _WORD.findall(name)]


@lru_cache(maxsize=8192)
def normalize_words(name: str) -> str:
    """Return the lower-case words of `name`, separated by single spaces."""
    return " ".join(split_words(name))


def format_names(names: Iterable[str]) -> str:
    """Return the quoted names as a list for a sentence, truncated if there are many."""
    quoted = [repr(name) for name in names]
    if len(quoted) > _MAX_LISTED_NAMES:
        quoted[_MAX_LISTED_NAMES - 1 :] = [f"{len(quoted) - _MAX_LISTED_NAMES + 1} more"]
    return format_list(quoted)


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of the `known` names, or else lists them."""
    names_by_key = {fold_name(candidate): candidate for candidate in sorted(known)}
    if matches := difflib.get_close_matches(fold_name(name), names_by_key, n=1):
        return f"Did you mean {names_by_key[matches[0]]!r}?"
    return f"Choose from {format_names(names_by_key.values())}."
