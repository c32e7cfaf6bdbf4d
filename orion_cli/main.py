"""The entry point. A command's module is imported only when that command runs."""

import gc
import io
import sys
from importlib import import_module
from typing import Any
lazy from importlib import metadata

import typer
from typer.core import TyperCommand, TyperGroup

from orion_core.base.errors import InputError, OrionError
lazy from orion_core.base.text import escape_controls

COMMANDS = {
    "demo": "Run one job on a complete federation on this machine.",
    "discover": "Find the causal graph of tables that are all on this machine.",
    "check": "Show how each table was read, and its data quality findings.",
    "causes": "Find one outcome's direct causes, with Causal GP.",
    "effect": "Estimate a treatment's effect on an outcome, with confidence intervals.",
    "predict": "Predict an outcome at a new site from its causes.",
    "report": "Render a saved result as one HTML page.",
    "export": "Export a saved result as a figure, a table or a graph file.",
    "coordinator": "Set up, run and administer the coordinator.",
    "site": "Join a federation, and serve one site's data under its policy.",
    "job": "Submit, watch, cancel and fetch jobs on a coordinator.",
}
# Typer adds these options to every app, but they apply only to the top-level command.
_COMPLETION_OPTIONS = ("install_completion", "show_completion")


class _LazyGroup(TyperGroup):
    """A group that lists placeholders in its help, and imports a command only to run it."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            command = typer.main.get_command(import_module(f"orion_cli.commands.{name}").app)
            command.params = [p for p in command.params if p.name not in _COMPLETION_OPTIONS]
            self.add_command(command, name)
        return super().resolve_command(ctx, args)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"orion {metadata.version('orion-causal')}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


@app.callback()
def _parse_global_options(
    _: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, description="Print the version."
    ),
) -> None:
    """Federated causal discovery: one causal graph from many sites, without sharing any rows."""


def _configure_output_encoding() -> None:
    """Write UTF-8 to files and pipes, and escape characters that a terminal cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _exit_with_error(message: str, exit_code: int) -> None:
    print("Error:", "\n".join(map(escape_controls, message.splitlines())), file=sys.stderr)
    sys.exit(exit_code)


def main() -> None:
    _configure_output_encoding()
    # Most objects live until exit, and at the default threshold collection takes 10% of a run.
    gc.set_threshold(100_000)
    try:
        app(prog_name="orion")
    except OrionError as error:
        _exit_with_error(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if not error.filename:
            raise
        message = f"Cannot use {error.filename}: {error.strerror}. Check the path and its owner."
        _exit_with_error(message, 2)
    finally:
        gc.freeze()
