"""The call that opens a job."""

from collections.abc import Collection

from orion_core.analysis.codebook.summaries import SiteSummaries, fetch_summaries
from orion_core.analysis.study import Study
from orion_core.base.progress import Progress, ProgressCallback
from orion_core.base.settings import BaseSettings, Settings
from orion_core.messages.describe import DescribeRequest, RoleColumns
from orion_core.messages.federation import Federation

DESCRIBE_STAGE = "describing the sites"
_DEFAULT_SETTINGS, _NO_ROLES = Settings(), RoleColumns()


def open_study(
    federation: Federation,
    settings: BaseSettings = _DEFAULT_SETTINGS,
    on_progress: ProgressCallback | None = None,
    essential: Collection[str] = (),
) -> Study:
    """Describe the sites in at most three round trips, and return the job's variables.

    `essential` is as in `Study`. Raises InputError if the sites cannot be analysed together.
    """
    return Study(describe_sites(federation, settings, on_progress), settings, essential)


def describe_sites(
    federation: Federation,
    settings: BaseSettings,
    on_progress: ProgressCallback | None,
    roles: RoleColumns = _NO_ROLES,
    *,
    pools_all: bool = False,
) -> SiteSummaries:
    """Fetch the summaries of the variables that `settings` selects, and of `roles`."""
    if on_progress:
        on_progress(Progress(DESCRIBE_STAGE, 0, 0))
    request = DescribeRequest(True, settings.variables or (), settings.exclude, roles)
    return fetch_summaries(federation, request, settings.study, pools_all=pools_all)
