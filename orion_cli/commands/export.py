"""`orion export`: convert a saved result to a figure, a graph file or a table."""

from pathlib import Path
from typing import Annotated

import typer

from orion_cli.output import check_writable
from orion_core.base.errors import InputError
from orion_core.base.files import write_file
from orion_core.results.loading import load_result
from orion_core.views.dispatch import Format, render_result

app = typer.Typer()


@app.command("export")
def export_result(
    result: Annotated[Path, typer.Argument(description="A result saved with --out.")],
    out: Annotated[
        Path | None, typer.Option(description="The file to write.", show_default="standard output")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, show_default="the suffix of --out")
    ] = None,
    site: Annotated[
        str | None, typer.Option(description="Export this site's DAG instead of the global one.")
    ] = None,
) -> None:
    """Write a saved result as a figure, a graph file or a table."""
    if out is None and format is None:
        raise InputError("Specify --out (such as graph.svg), or --format for standard output.")
    check_writable(out, result)
    content = render_result(load_result(result), format or Path(out or "").suffix[1:], site=site)
    if out is None:
        typer.echo(content, nl=False)
        return
    write_file(out, content)
    typer.echo(f"Wrote {out}", err=True)
