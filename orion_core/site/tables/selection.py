"""Selection of the source columns to read, and their mapping to study names."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from orion_core.base.constants import MAX_COLUMNS, MAX_NAME_LENGTH
from orion_core.base.declarations import Declarations, SiteDeclarations
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, suggest_name
from orion_core.site.tables import name_patterns

DUMMY_SEPARATOR = " / "


class ColumnSelector:
    """A callback that maps a source's header to the indices of the columns to read.

    It selects the allowlisted columns, and those that identify patients and visits.
    """

    def __init__(
        self, declared: SiteDeclarations, allowlist: Collection[str] | None = None
    ) -> None:
        self.declared = declared
        self._allowlist = allowlist
        self.seen_names: set[str] = set()  # Both source names and study names.

    def __call__(self, header: Sequence[str]) -> list[int]:
        names = list(map(self.declared.get_study_name, header))
        self.seen_names.update(header, names)
        indices = [index for index, name in enumerate(names) if name]
        if self._allowlist is not None:
            allowed = {fold_name(name): name for name in self._allowlist}
            counts = Counter(map(fold_name, names))
            for absent in sorted(allowed.keys() - counts):
                raise InputError(
                    f"the allowlisted column {allowed[absent]!r} is not in the table, or is not "
                    f"readable. {suggest_name(absent, names)}"
                )
            key_columns = map(fold_name, self._find_key_columns(names))
            selected = allowed.keys() | {name for name in key_columns if counts[name] == 1}
            indices = [index for index in indices if fold_name(names[index]) in selected]
        if not indices:
            raise InputError("there are no columns to read. Supply or allowlist at least two.")
        if len(indices) > MAX_COLUMNS:
            raise InputError(
                f"{len(indices):,} columns exceed the limit of {MAX_COLUMNS:,}. Keep or allowlist "
                "only the columns to analyse."
            )
        map_source_names((header[index] for index in indices), self.declared)  # Validates them.
        return indices

    def _find_key_columns(self, names: Sequence[str]) -> list[str]:
        """Return the patient and visit columns, which are read even if not allowlisted."""
        declared = self.declared
        key_names = [*(declared.patient or ()), *filter(None, [declared.visits])]
        folded_keys = {fold_name(declared.get_study_name(name)) for name in key_names}
        keys = [name for name in names if fold_name(name) in folded_keys]
        if declared.patient is None:
            keys += name_patterns.match_names(name_patterns.PATIENT_KEY, names)
            keys += name_patterns.match_names(name_patterns.GENERIC_KEY, names)
        return keys and keys + name_patterns.find_visit_columns(names)


def is_derivable_from(name: str, allowlist: Collection[str], declared: Declarations) -> bool:
    """Return whether pivoting visits or merging dummies in `allowlist` could create `name`."""
    folded_names = set(map(fold_name, allowlist))
    has_visits = declared.visits or any(site.visits for site in declared.sites.values())
    if has_visits and any(fold_name(name).startswith(f"{other}_") for other in folded_names):
        return True
    return sum(is_dummy_of(name, other) for other in folded_names) > 1


def is_dummy_of(category: str, name: str) -> bool:
    """Return whether `category` is a prefix or suffix of `name`, or a joined list containing it."""
    stem, dummy = fold_name(category), fold_name(name)
    return dummy in stem.split(DUMMY_SEPARATOR) or dummy.startswith(stem) or dummy.endswith(stem)


def map_source_names(header: Iterable[str], declared: SiteDeclarations) -> dict[str, str]:
    """Map study names, in case-folded order, to source names. Rejects long or duplicate names."""
    pairs: dict[str, tuple[str, str]] = {}
    for source_name in header:
        name = declared.get_study_name(source_name)
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"the column name starting with {name[:30]!r} exceeds the limit of "
                f"{MAX_NAME_LENGTH} characters. Shorten it, or declare `rename`."
            )
        if (folded := fold_name(name)) in pairs:
            raise InputError(
                f"duplicate column name {pairs[folded][0]!r} (ignoring case and spacing). Rename "
                "or remove one of the columns."
            )
        pairs[folded] = name, source_name
    return dict(pairs[folded] for folded in sorted(pairs))
