"""The study of a job. Its text arrives once, and the approval store keeps it across restarts."""

from orion_core.base.study import MAX_STUDY_BYTES, StudyDefinition
from orion_core.base.study_errors import StudyError
from orion_core.base.study_validation import validate_study
from orion_protos.v1 import agent_pb2 as pb
from site_agent.policy.approvals import ApprovalStore, StudyTerms, build_study_id
from site_agent.policy.job_rules import RequestRejectedError


def resolve_study(job: pb.JobTerms, dataset: str, approvals: ApprovalStore) -> StudyTerms | None:
    """Return the job's study, approved or not. Raise ValueError if the study is invalid."""
    if not (job.study_digest or job.study):
        return None
    stored = approvals.find_approval(build_study_id(job.study_digest, dataset))
    if stored and isinstance(stored.terms, StudyTerms) and stored.terms.digest == job.study_digest:
        return stored.terms
    if not job.study:  # The approvals were lost during the job, as after a restore.
        raise RequestRejectedError(failure=pb.DATA_CHANGED)
    if len(job.study) > MAX_STUDY_BYTES:
        raise ValueError("the study is too large")
    terms = StudyTerms.from_study(StudyDefinition.model_validate_json(job.study), dataset)
    if terms.digest != job.study_digest:
        raise ValueError("the study does not match its digest")
    validate_study(terms.study)
    return terms


def build_fault(error: StudyError, study: StudyDefinition) -> pb.StudyFault:
    """Return the code of `error`, with only the text that the coordinator itself has sent."""
    line, column = (
        text if study.contains_text(text) else "" for text in (error.line, error.column)
    )
    return pb.StudyFault(code=error.code, line=line, column=column)
