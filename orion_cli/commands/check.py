"""`orion check`: report how each table was read, how the sites differ, and the findings."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer, echo
lazy import yaml

from orion_cli import options
lazy from orion_cli.output import check_writable
lazy from orion_core.analysis.codebook.conflicts import merge_study_lines
lazy from orion_core.analysis.constraints import Constraints
lazy from orion_core.api import build_study, describe_tables
lazy from orion_core.base.declarations import Declarations
lazy from orion_core.base.documents import validate_model
lazy from orion_core.base.files import write_yaml_template
lazy from orion_core.base.settings import CodebookSettings
lazy from orion_core.base.study import StudyDefinition
lazy from orion_core.base.text import escape_controls, format_count, wrap_hanging, wrap_text
lazy from orion_core.results.codebook import CodebookResult, ConflictScope
lazy from orion_core.site.tables.reader import read_sites, resolve_declarations
lazy from orion_core.site.tables.review.columns import format_columns, format_site_headings
lazy from orion_core.site.tables.review.drafts import draft_study, write_suggestions
lazy from orion_core.site.tables.review.findings import format_findings
lazy from orion_core.views.attrition import format_attrition
lazy from orion_core.views.codebook import format_conflicts, format_variables
lazy from orion_core.views.knowledge import write_knowledge_file

app = Typer()


@app.command("check")
def check_tables(
    sources: options.Sources,
    site_column: options.SiteColumn = None,
    study: options.StudyFile = None,
    declarations: options.DeclarationsFile = None,
    variables: options.Variables = None,
    exclude: options.Exclude = None,
    knowledge: options.KnowledgeFile = None,
    default_policy: options.DefaultPolicy = False,
    write_study: Annotated[
        Path | None,
        Option(description="Draft a study that harmonises the sites, in this YAML file."),
    ] = None,
    write_knowledge: Annotated[
        Path | None, Option(description="Write a knowledge template to this YAML file.")
    ] = None,
    write_declarations: Annotated[
        Path | None, Option(description="Write suggested declarations to this YAML file.")
    ] = None,
    out: Annotated[Path | None, Option(description="Save the codebook as JSON.")] = None,
    full: options.Full = False,
) -> None:
    """Show how the tables were read and how the sites differ, with hints, most severe first."""
    check_writable(out, *sources, study, declarations, knowledge)
    selection: dict[str, Any] = {
        "variables": variables or None,
        "exclude": exclude or (),
        "study": study,
    }
    settings = options.build_settings(knowledge=knowledge, **selection)
    declared = resolve_declarations(declarations)
    read_tables = partial(read_sites, sources, site_column=site_column)
    tables = read_tables(declarations=declared, study=settings.study)
    # Print the tables before matching their columns, since they help to explain a mismatch.
    for group in [[table] for table in tables.values()] if full else [list(tables.values())]:
        echo("\n".join([*format_site_headings(group), *format_columns(group, full=full), ""]))
    codebook = describe_tables(tables, CodebookSettings.from_arguments(**selection), default_policy)
    if len(tables) > 1 or default_policy:
        _print_section(format_variables(codebook, full=full, pooled=default_policy), "By site")
    _print_section(format_attrition(codebook.attrition, full))
    _print_section(format_conflicts(codebook))
    shared = [
        note for note in codebook.findings if note.site is None or note.kind == "not_measured"
    ]
    _print_section(format_findings(tables, shared, full=full), "Findings, worst first")

    if out:
        codebook.save(out)
    if write_declarations:
        write_suggestions(write_declarations, declared, tables, codebook.conflicts)
        echo(f"Wrote {write_declarations}. Review it, and pass it with --declarations.", err=True)
    if write_study:
        definition = _add_study_lines(codebook, declared, settings.study)
        tables = read_tables(study=definition) if codebook.study_lines else tables
        _write_study(write_study, draft_study(tables, definition), codebook)
        echo(f"Wrote {write_study}. Review it, and pass it with --study.", err=True)
    # A draft is the remedy for the conflicts, so they are no error after it.
    if write_study and not write_knowledge:
        return

    selected = build_study(tables, settings)
    Constraints.from_knowledge(settings.knowledge, selected)
    variable_count = format_count(len(selected.variables), "variable")
    echo(f"Study: {variable_count} at {format_count(len(tables), 'site')}")
    echo("\n".join(wrap_text(", ".join(selected.variables), indent=2)))
    if write_knowledge:
        write_knowledge_file(write_knowledge, selected.variables, settings.knowledge)
        echo(f"Wrote {write_knowledge}. Edit it, and pass it with --knowledge.", err=True)


def _print_section(lines: Iterable[str], *title: str) -> None:
    if content := list(lines):
        echo("\n".join([*title, *content, ""]))


def _add_study_lines(
    codebook: CodebookResult, declared: Declarations, study: StudyDefinition | None
) -> StudyDefinition:
    """Return the user's study and declarations, with the lines that resolve certain conflicts."""
    given = [m.model_dump(mode="json", exclude_defaults=True) for m in (study, declared) if m]
    return validate_model(
        StudyDefinition, merge_study_lines([*given, codebook.study_lines]), "The draft"
    )


def _write_study(path: Path, content: dict[str, object], codebook: CodebookResult) -> None:
    """Write `content` as YAML, below comments that give the evidence for each inferred line."""
    comments = ["# A draft by `orion check`. Review it, and pass it with --study."]
    for title, is_resolved in (
        ("These were inferred from the distributions. Confirm each with the site:", True),
        ("These were left as they are:", False),
    ):
        conflicts = [
            conflict
            for conflict in codebook.conflicts
            if is_resolved
            == (conflict.stops is not ConflictScope.NONE and bool(conflict.study_lines))
        ]
        comments += ["#", f"# {title}"] * bool(conflicts)
        for conflict in conflicts:
            lines = wrap_hanging(
                escape_controls(conflict.message if is_resolved else conflict.text), "- ", 2
            )
            comments += [f"# {line}" for line in lines]
    text = yaml.safe_dump(content, allow_unicode=True, default_flow_style=None, sort_keys=False)
    write_yaml_template(path, "\n".join([*comments, text]))
