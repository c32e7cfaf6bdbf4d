"""The error messages of failed jobs. Sites send only codes, and this module supplies the text."""

from collections.abc import Sequence

from coordinator.errors import JobAbortedError, SiteError
from coordinator.models import ErrorCode, JobError
from orion_core.base.declarations import MAX_TEXT_LENGTH
from orion_core.base.names import format_names
from orion_core.base.study_errors import StudyError, StudyFaultCode
from orion_core.base.text import format_duration
from orion_protos.v1 import agent_pb2 as pb

STALLED_STAGE = "waiting for the coordinator's database"
UNEXPECTED_ERROR = JobError(
    code=ErrorCode.INTERNAL,
    message="The search failed unexpectedly. The traceback is in the coordinator's log.",
)

_REFUSAL_REASONS = {
    pb.Refusal.PAUSED: "it is paused. Submit the job again after it resumes",
    pb.Refusal.ANALYSTS: "it does not allowlist the analyst {analyst!r}. Ask it to add that name",
    pb.Refusal.APPROVE_JOBS: "it declined to approve the job",
    pb.Refusal.STUDY: "it declined the study, or revoked its approval",
    pb.Refusal.FEW_PATIENTS_CHANGED: (
        "only a few of the cohort's patients have changed since an earlier job under the study, so "
        "comparing the results could reveal them. Wait for more changes, or ask the site to run "
        "`orion site accept`"
    ),
    pb.Refusal.DATASETS: "`dataset` must name one of the site's datasets",
    pb.Refusal.COLUMNS: "its column allowlist does not include {columns}",
    pb.Refusal.MIN_ROWS: (
        "its table has fewer than {allowed:,} rows. It contributes only among three or more sites "
        "that have as many in total. Add sites, or exclude it"
    ),
    pb.Refusal.POOL_SMALL_COUNTS: (
        "its table has fewer than {allowed:,} rows. Ask it to set `pool_small_counts: true`, so "
        "that this minimum applies to the sites' total, or exclude it"
    ),
    pb.Refusal.APPROVE_GROUPS: "it declined to contribute to the totals of this group of sites",
    pb.Refusal.RELEASE_CODEBOOK: (
        "it does not release its codebook. Ask it to set `release_codebook: true`, or exclude it"
    ),
    pb.Refusal.RELEASE_REGRESSION: (
        "it does not contribute to pooled regressions. Ask it to set `release_regression: true`, "
        "or exclude it"
    ),
    pb.Refusal.MAX_PARENTS: "it allows at most {allowed} parents, and a fit needs {needed}",
    pb.Refusal.BUDGET: (
        "the job needs about {needed:,} new fits, and its quota has {allowed:,} left. Use fewer "
        "variables or resamples, or ask the site to raise `budget`"
    ),
    pb.Refusal.FEW_ROWS_CHANGED: (
        "its table differs by only a few rows from one that it has served. Ask it to review the "
        "change and run `orion site accept`"
    ),
    pb.Refusal.RELEASE_EFFECTS: (
        "it does not release effects. Ask it to set `release_effects: true`, or exclude it"
    ),
    pb.Refusal.EFFECTS_BUDGET: (
        "its quota of effect analyses is used up. Wait until it is renewed, or ask the site to "
        "raise `effects_budget`"
    ),
    pb.Refusal.JOB_TERMS: "a request exceeded the job's declared variables or resamples",
}

_FAILURE_REASONS = {
    pb.DATA_UNREADABLE: "cannot read its data. Run `orion site doctor` there for the cause",
    pb.CONFIG_INVALID: "cannot read its config. Run `orion site doctor` there for the cause",
    pb.MALFORMED_REQUEST: "rejected a request as malformed. Check that it runs the same release",
    pb.RESPONSE_TOO_LARGE: "has a response too large to send. Use fewer variables or categories",
    pb.CANNOT_WRITE: "cannot write to its disk. Run `orion site doctor` there for the cause",
    pb.GROUP_INVALID: (
        "could not verify the keys or the totals of the other sites. If a site has joined again "
        "during the job, submit the job again. Otherwise notify the admin"
    ),
    pb.INTERNAL: "failed while handling a request. The location is in its agent's log",
}

_TIMEOUT_REASONS = {
    "offline": "was offline for",
    "approval": "did not approve the job within",
    "working": "did not respond within",
}


def build_refusal_error(site: str, refusal: pb.Refusal, analyst: str) -> SiteError:
    if refusal.rule not in _REFUSAL_REASONS:
        return build_response_error(site, f"refusal rule {refusal.rule} is unknown")
    rule, columns = pb.Refusal.Rule.Name(refusal.rule).lower(), format_names(refusal.columns)
    reason = _REFUSAL_REASONS[refusal.rule].format(
        analyst=analyst, columns=columns, allowed=refusal.allowed, needed=refusal.needed
    )
    message = f"Site {site!r} refused the job under its rule {rule!r}: {reason}."
    return SiteError(ErrorCode.REFUSED, site, message, rule)


def combine_refusals(refusals: Sequence[JobError]) -> JobAbortedError:
    """Return the first refusal, extended by the sites and messages of all."""
    message = " ".join(refusal.message for refusal in refusals)
    sites = [refusal.site for refusal in refusals]
    return JobAbortedError(refusals[0].model_copy(update={"message": message, "sites": sites}))


def build_failure_error(site: str, failure: pb.Failure.ValueType) -> SiteError:
    if failure == pb.DATA_CHANGED:
        return build_data_changed_error(site)
    if failure not in _FAILURE_REASONS:
        return build_response_error(site, f"failure code {failure} is unknown")
    return SiteError(ErrorCode.SITE_FAILED, site, f"Site {site!r} {_FAILURE_REASONS[failure]}.")


def build_study_error(site: str, fault: pb.StudyFault) -> SiteError:
    if fault.code not in StudyFaultCode:
        return build_response_error(site, f"study fault {fault.code} is unknown")
    line, column = fault.line[:MAX_TEXT_LENGTH], fault.column[:MAX_TEXT_LENGTH]
    error = StudyError(site, StudyFaultCode(fault.code), line, column)
    return SiteError(ErrorCode.INVALID_INPUT, site, error.message)


def build_data_changed_error(site: str) -> SiteError:
    message = f"The data or limits of site {site!r} changed during the job. Submit the job again."
    return SiteError(ErrorCode.DATA_CHANGED, site, message)


def build_response_error(site: str, reason: str) -> SiteError:
    message = f"Site {site!r} sent an invalid response: {reason}. Ask the site to check its agent."
    return SiteError(ErrorCode.BAD_REPLY, site, message)


def build_crash_error(crash_count: int) -> JobError:
    message = (
        f"The coordinator or its worker process crashed {crash_count} times in a row during this "
        "job. The usual cause is insufficient memory. Use fewer variables, and notify the admin."
    )
    return JobError(code=ErrorCode.CRASHED, message=message)


def build_timeout_error(site: str, reason: str, timeout: float) -> SiteError:
    message = (
        f"Site {site!r} {_TIMEOUT_REASONS[reason]} {format_duration(timeout)}. Submit the job "
        "again when the site is ready, or exclude it."
    )
    return SiteError(ErrorCode.DEADLINE, site, message)


def build_total_error() -> JobAbortedError:
    message = (
        "The sites' masks do not cancel in their total, so a site's share is for another request, "
        "group or key. Check that all sites run the same release, and submit the job again."
    )
    return JobAbortedError(JobError(code=ErrorCode.BAD_REPLY, message=message))
