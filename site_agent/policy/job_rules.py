"""The policy rules that apply to a job and its columns, and that need no access to the data."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from orion_core.base.constants import MAX_RESAMPLES
from orion_core.base.declarations import SiteDeclarations
from orion_core.base.names import fold_name
from orion_core.base.settings import CausesSettings, Settings
from orion_core.messages.limits import estimate_causes_fits, estimate_fits
from orion_core.messages.score import NO_PARENT, FamilyBatch
from orion_core.site.tables.selection import is_derivable_from
from orion_protos.v1.agent_pb2 import JobTerms, Refusal, SiteResponse
from site_agent.config import ANY_ANALYST, SiteConfig
from site_agent.policy.approvals import StudyTerms

_MAX_REPORTED_COLUMNS = 8


class RequestRejectedError(Exception):
    """Ends a request with a SiteResponse built from `fields`, which hold codes but no text."""

    def __init__(self, **fields: Any) -> None:
        self.response = SiteResponse(**fields)


class RefusalError(RequestRejectedError):
    def __init__(self, rule: Refusal.Rule.ValueType, **details: Any) -> None:
        super().__init__(refusal=Refusal(rule=rule, **details))


class JobPolicy:
    """The site's policy applied to one job. Construction and every check may raise RefusalError."""

    def __init__(self, job: JobTerms, config: SiteConfig) -> None:
        if config.paused:
            raise RefusalError(Refusal.PAUSED)
        if job.analyst not in config.analysts and ANY_ANALYST not in config.analysts:
            raise RefusalError(Refusal.ANALYSTS)
        if (name := config.resolve_dataset_name(job.dataset)) is None:
            raise RefusalError(Refusal.DATASETS)
        self.job, self.config = job, config
        self.dataset_name, self.dataset = name, config.datasets[name]
        self.study: StudyTerms | None = None
        self._declared: SiteDeclarations = self.dataset.declarations
        if not self.dataset.columns:
            raise RefusalError(Refusal.COLUMNS)
        if job.resamples > MAX_RESAMPLES:
            raise RefusalError(Refusal.JOB_TERMS)
        if job.treatment and not config.release_effects:
            raise RefusalError(Refusal.RELEASE_EFFECTS)

    def add_study(self, study: StudyTerms, site: str) -> None:
        """Judge requests in the names of `study`. Its table holds only what the allowlist gives."""
        self.study, self._declared = study, study.study.for_site(site, self.dataset.declarations)

    @property
    def follow_up_times(self) -> set[str]:
        """The folded names of the declared times, which belong to their events' columns."""
        names = map(self._declared.get_study_name, self._declared.follow_up.values())
        return set(map(fold_name, names))

    def check_batch(self, batch: FamilyBatch) -> None:
        """All sites get the same batch, so a column that is not allowlisted is merely absent."""
        indices = set(np.union1d(batch.children, batch.parents).tolist())
        used = [name for index, name in enumerate(batch.columns) if index in indices]
        parent_count = int((batch.parents != NO_PARENT).sum(axis=1).max(initial=0))
        self.check_columns((), used, parent_count)

    def check_columns(self, named: Iterable[str], used: Iterable[str], parent_count: int) -> None:
        """Require that `named` columns are allowlisted, and that `used` ones are in the job."""
        # A column that is not allowlisted gets the same refusal as one that does not exist.
        allowlist, declarations = self.dataset.columns, self.dataset.declarations
        unlisted = [] if self.study else _subtract_names(named, allowlist)
        if denied := [n for n in unlisted if not is_derivable_from(n, allowlist, declarations)]:
            raise RefusalError(Refusal.COLUMNS, columns=denied[:_MAX_REPORTED_COLUMNS])
        if parent_count > (max_parents := self.config.max_parents):
            raise RefusalError(Refusal.MAX_PARENTS, allowed=max_parents, needed=parent_count)
        if self._find_undeclared(used):
            raise RefusalError(Refusal.JOB_TERMS)

    def estimate_job_fits(self, columns: Collection[str]) -> int:
        """Estimate the number of fits that the job will request on a table with `columns`."""
        if self.job.skips_graph_search:
            return 0
        variable_count = len(columns) - len(self._find_undeclared(columns))
        if self.job.outcome:
            return estimate_causes_fits(variable_count, CausesSettings(outcome=self.job.outcome))
        return estimate_fits(variable_count, Settings(stability=self.job.resamples))

    def _find_undeclared(self, names: Iterable[str]) -> list[str]:
        job = self.job
        names = set(names)
        allowed = _subtract_names(names, tuple(job.exclude))
        unlisted = _subtract_names(allowed, (*job.variables, job.outcome)) if job.variables else []
        return sorted(names.difference(allowed).union(unlisted))


def _subtract_names(names: Iterable[str], allowed: tuple[str, ...]) -> list[str]:
    """Return the `names` that are not in `allowed`, ignoring case as a study does."""
    inexact = set(names) - set(allowed)  # Most names match exactly, which is faster to test.
    return sorted(name for name in inexact if fold_name(name) not in _fold_names(allowed))


@lru_cache(maxsize=16)
def _fold_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold_name, names))
