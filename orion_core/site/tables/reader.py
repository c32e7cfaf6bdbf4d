"""Entry points of the table reader, shared by the library, the CLI and the site agent."""

from collections.abc import Collection, Generator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

from orion_core.base.declarations import Declarations, SiteDeclarations
from orion_core.base.documents import validate_model
from orion_core.base.errors import InputError
from orion_core.base.names import fold_name, suggest_name
from orion_core.base.study import SiteHarmonisation, StudyDefinition
from orion_core.base.study_errors import StudyError, StudyFaultCode
from orion_core.base.study_validation import sort_derivations, validate_site_names
from orion_core.site.tables.build import build_patient_table
from orion_core.site.tables.harmonisation.study_table import build_study_table
from orion_core.site.tables.selection import ColumnSelector
from orion_core.site.tables.site_sources import resolve_site_paths, resolve_site_sources
from orion_core.site.tables.sources.formats import Source, open_source
from orion_core.site.tables.sources.raw import RawTable
from orion_core.site.tables.sources.split import split_by_site
from orion_core.site.tables.table import Table

__all__ = ["read_sites", "read_table", "resolve_site_paths"]

_EMPTY_DECLARATIONS = Declarations()
_MIN_CATEGORY = 5


def read_table(
    site: str,
    source: Source,
    declarations: Declarations = _EMPTY_DECLARATIONS,
    *,
    columns: Collection[str] | None = None,
    min_category: int = _MIN_CATEGORY,
) -> Table:
    """Read one site's table, with at least `min_category` rows in every categorical level.

    If the allowlist `columns` is given, no other column is analysed or named in a finding.
    """
    declared = declarations.for_site(site)
    raw = open_site_source(site, source, declared, columns)
    with prefix_errors(f"Site {site!r}"):
        return build_patient_table(site, raw, declared, min_category, columns)


def open_site_source(
    site: str, source: Source, declared: SiteDeclarations, allowlist: Collection[str] | None
) -> RawTable:
    """Open the columns in `allowlist`, and the keys. Raise InputError if any is absent."""
    selector = ColumnSelector(declared, allowlist)
    with prefix_errors(f"Site {site!r}"):
        raw = open_source(source, declared, selector)
    _validate_names(declared.referenced_columns, selector.seen_names, f"Site {site!r} has no")
    return raw


def read_sites(
    sources: Any,
    *,
    site_column: str | None = None,
    declarations: Declarations | Mapping[str, Any] | str | PathLike[str] | None = None,
    study: StudyDefinition | None = None,
) -> dict[str, Table]:
    """Read every site's table, sorted by site. See `resolve_site_sources` for `sources`."""
    own = resolve_declarations(declarations)
    sources_by_site = resolve_site_sources(sources)
    if site_column is not None and len(sources_by_site) > 1:
        raise InputError(
            f"The site column {site_column!r} splits one table, but {len(sources_by_site)} were "
            "given. Pass one table, or omit the site column."
        )
    if study and site_column is None:
        validate_site_names(study, sources_by_site)
    tables: dict[str, Table] = {}
    seen_names: set[str] = set()
    for name, source in sources_by_site.items():
        if isinstance(source, Table):
            tables[name] = source
            continue
        selector = ColumnSelector(study.for_site(name, own) if study else own.for_site(name))
        with prefix_errors(f"Site {name!r}" if site_column is None else "The table of all sites"):
            combined = open_source(source, selector.declared, selector)
            raws = {name: combined} if site_column is None else split_by_site(combined, site_column)
        if study and site_column is not None:
            validate_site_names(study, raws)
        for site, raw in raws.items():
            declared = own.for_site(site)
            available = selector.seen_names.union(map(declared.get_study_name, selector.seen_names))
            seen_names |= available
            if overrides := own.sites.get(site):
                _validate_names(overrides.referenced_columns, available, f"Site {site!r} has no")
            if study:
                harmonisation = study.for_site(site, own)
                seen_names |= validate_site_entry(site, study, harmonisation, available)
                tables[site] = build_study_table(site, raw, study, harmonisation, _MIN_CATEGORY)
                continue
            with prefix_errors(f"Site {site!r}"):
                tables[site] = build_patient_table(site, raw, declared, _MIN_CATEGORY)
    for site in sorted(own.sites.keys() - tables):
        hint = suggest_name(site, tables)
        raise InputError(f"The declarations refer to an unknown site, {site!r}. {hint}")
    _validate_names(own.referenced_columns, seen_names, "No site has a")
    if study:
        referenced = study.referenced_columns.union(study.variables)
        _validate_names(referenced, seen_names, "No site has a", "the study refers")
    return dict(sorted(tables.items()))


def validate_site_entry(
    site: str, study: StudyDefinition, declared: SiteHarmonisation, header: Collection[str]
) -> set[str]:
    """Return the names of the site's columns. Raise StudyError if its entry names any other."""
    derived = sort_derivations(study, declared.derive)
    names = {*header, *map(declared.get_study_name, header), *derived}
    keys = set(map(fold_name, names))
    for name in sorted(study.sites[site].referenced_columns if site in study.sites else ()):
        if fold_name(name) not in keys:
            raise StudyError(
                site, StudyFaultCode.UNKNOWN_COLUMN, "", name, suggest_name(name, names)
            )
    return names


def resolve_declarations(value: object) -> Declarations:
    """Return declarations from None, a file path, a mapping or a `Declarations` instance."""
    if value is None:
        return _EMPTY_DECLARATIONS
    if isinstance(value, str | PathLike):
        return Declarations.load(value)
    return validate_model(Declarations, value, "The `declarations` argument")


def _validate_names(
    referenced: set[str],
    available: set[str],
    message_prefix: str,
    referrer: str = "the declarations refer",
) -> None:
    """Raise InputError for a declared column that does not exist, since it would be a no-op."""
    folded_names = set(map(fold_name, available)) if referenced else set()
    for name in sorted(referenced):
        if fold_name(name) not in folded_names:
            raise InputError(
                f"{message_prefix} column {name!r}, which {referrer} to. "
                f"{suggest_name(name, available)}"
            )


@contextmanager
def prefix_errors(subject: str) -> Generator[None]:
    """Prefix the message of any InputError with `subject`, which identifies the table."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
