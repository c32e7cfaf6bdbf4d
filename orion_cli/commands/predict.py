"""`orion predict`: apply a saved model to new rows."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from orion_cli import options
from orion_cli.output import check_writable
from orion_core.base.constants import DEFAULT_LEVEL
from orion_core.base.files import write_file
from orion_core.base.text import escape_controls, format_count
lazy from orion_core.results.model import OutcomeModel
lazy from orion_core.views.tables import encode_csv

_ROW_FLAGS = {
    "gaps": "is missing or has an unknown label",
    "extrapolated": "is outside the sites' usual range",
}

app = typer.Typer()


@app.command("predict")
def predict_table(
    model_path: Annotated[
        Path,
        typer.Argument(metavar="RESULT", description="A saved causes result, or its model alone."),
    ],
    source: Annotated[
        str, typer.Argument(metavar="PATH", description="A table with all the causes.")
    ],
    out: Annotated[Path | None, typer.Option(description="Write the CSV to this file.")] = None,
    level: Annotated[
        float, typer.Option(description="The coverage of the intervals.")
    ] = DEFAULT_LEVEL,
    keep: Annotated[
        list[str] | None,
        typer.Option(description="Copy this column, such as an ID. Can be repeated."),
    ] = None,
    declarations: options.DeclarationsFile = None,
) -> None:
    """Predict the outcome, with an interval, for each row of a table. Prints CSV."""
    check_writable(out, model_path, source)
    model = OutcomeModel.load(model_path)
    table = model.predict(source, level=level, keep=keep or (), declarations=declarations)

    cautions = list(model.cautions)
    for column, problem in _ROW_FLAGS.items():
        if row_count := int(table[column].sum()):
            cautions.append(f"A cause {problem} in {format_count(row_count, 'row')}.")
    for caution in cautions:
        print(escape_controls(caution), file=sys.stderr)
    if out:
        write_file(out, encode_csv(table))
    else:
        sys.stdout.write(encode_csv(table).decode("utf-8-sig"))
