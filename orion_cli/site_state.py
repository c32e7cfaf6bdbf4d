"""What the `orion site` commands share: the state directory, and the audit of each action."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from orion_cli.console import print_notice
from orion_core.base.files import path_exists
from site_agent.state import SiteStateDirectory

DEFAULT_DIRECTORY = Path("orion-site")

Directory = Annotated[
    Path, typer.Option("--dir", envvar="ORION_SITE_DIR", description="The site's state directory.")
]


def open_state(directory: Path) -> SiteStateDirectory:
    """Require that the config exists. It may be invalid, so that `pause` and `audit` still work."""
    state = SiteStateDirectory(directory)
    if not path_exists(state.config_file):
        state.load_config()  # Raises the error for a missing site.
    return state


def record_action(state: SiteStateDirectory, event: str, **details: str) -> None:
    """Audit an operator's action. An action that widens access must call this beforehand."""
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # The account has no name, as in a container.
        user = f"uid {os.getuid()}"
    state.open_audit_log().append_record(event, by=user, **details)


def report_restriction(state: SiteStateDirectory, event: str, **details: str) -> None:
    """Confirm and audit an action that restricted access. It stays in force if auditing fails."""
    print_notice(f"{event.capitalize()}.")
    try:
        record_action(state, event, **details)
    except OSError as error:
        print_notice(f"This is not in the audit log, which cannot be written: {error.strerror}.")
