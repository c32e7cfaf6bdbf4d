"""`orion report`: convert a saved result to one HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from orion_cli.output import check_writable
from orion_core.base.files import write_file
lazy from orion_core.results.loading import load_result
lazy from orion_core.views.dispatch import Format, render_result

app = typer.Typer()


@app.command("report")
def write_report(
    result: Annotated[Path, typer.Argument(description="A result saved with --out.")],
    out: Annotated[
        Path | None,
        typer.Option(description="The page to write.", show_default="next to the result"),
    ] = None,
    title: Annotated[str | None, typer.Option(description="The page's heading.")] = None,
) -> None:
    """Write a saved result as one self-contained HTML page."""
    content = render_result(load_result(result), Format.HTML, title=title or None)
    out = out or result.with_suffix(".html")
    check_writable(out, result)
    write_file(out, content)
    typer.echo(f"Wrote {out}", err=True)
