"""Manual approval of jobs, studies and site groups, with one file per item.

The agent registers items and reads decisions. The `orion site` commands write decisions.
"""

import hashlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from orion_core.base.errors import InputError
from orion_core.base.files import (
    load_json_model,
    make_private_directory,
    path_exists,
    write_private_file,
)
from orion_core.base.study import StudyDefinition
from orion_protos.v1.agent_pb2 import JobTerms
from site_agent.config import DEFAULT_DATASET

_DIGEST_PREFIX_LENGTH = 12


class ApprovalDecision(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DECLINED = "declined"
    CANCELLED = "cancelled"


class StoredJobTerms(BaseModel):
    kind: Literal["job"] = "job"
    id: str
    analyst: str
    purpose: str
    dataset: str
    variables: list[str]
    resamples: int
    outcome: str
    treatment: str = ""
    exclude: list[str] = []
    study_digest: str = ""

    @property
    def audit_details(self) -> dict[str, str]:
        return {"job": self.id, "analyst": self.analyst, "purpose": self.purpose}


class StudyTerms(BaseModel):
    """A study, as applied to one of the site's datasets."""

    kind: Literal["study"] = "study"
    id: str
    dataset: str
    digest: str
    study: StudyDefinition

    @classmethod
    def from_study(cls, study: StudyDefinition, dataset: str) -> Self:
        digest = study.digest
        return cls(id=build_study_id(digest, dataset), dataset=dataset, digest=digest, study=study)

    @property
    def summary(self) -> str:
        return f"{self.study.name!r} on dataset {self.dataset!r}"

    @property
    def audit_details(self) -> dict[str, str]:
        return {"study": self.digest, "dataset": self.dataset}


class GroupTerms(BaseModel):
    """The sites whose responses are summed with this site's."""

    kind: Literal["group"] = "group"
    id: str
    fingerprints: dict[str, str]  # Of each member's key, by site.

    @property
    def summary(self) -> str:
        return ", ".join(sorted(self.fingerprints))

    @property
    def audit_details(self) -> dict[str, str]:
        return {"group": self.id, "members": self.summary}


type ApprovalTerms = StoredJobTerms | StudyTerms | GroupTerms


class Approval(BaseModel):
    format: Literal[1] = 1
    terms: ApprovalTerms
    asked_at: datetime
    decision: ApprovalDecision = ApprovalDecision.PENDING
    # The analyst whose job first needed the item, and remarks for whoever decides on it.
    analyst: str = ""
    remarks: list[str] = []


def build_study_id(digest: str, dataset: str) -> str:
    suffix = "" if dataset == DEFAULT_DATASET else f"-{dataset}"
    return f"study-{digest[:_DIGEST_PREFIX_LENGTH]}{suffix}"


class ApprovalStore:
    """Items of all kinds share one namespace of ids."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cache: dict[Path, tuple[bytes, Approval]] = {}

    def request_decision(
        self, terms: ApprovalTerms | JobTerms, analyst: str = "", remarks: tuple[str, ...] = ()
    ) -> ApprovalDecision:
        """Register `terms` if they are new, and return the decision. Changed terms are declined."""
        if isinstance(terms, JobTerms):
            terms = StoredJobTerms.model_validate(terms, from_attributes=True)
        if (approval := self.find_approval(terms.id)) is None:
            now = datetime.now(UTC)
            approval = Approval(terms=terms, asked_at=now, analyst=analyst, remarks=list(remarks))
            self._save_approval(approval)
        if approval.terms != terms:
            return ApprovalDecision.DECLINED
        if approval.decision is ApprovalDecision.CANCELLED:
            # A coordinator cancels its requests when it stops, and resends them when it restarts.
            self.set_decision(approval, ApprovalDecision.PENDING)
            return ApprovalDecision.PENDING
        return approval.decision

    def list_approvals(self) -> list[Approval]:
        approvals = map(self._load_approval, self._directory.glob("*.json"))
        return sorted(approvals, key=lambda approval: approval.asked_at)

    def list_studies(self, dataset: str) -> Iterator[tuple[StudyTerms, ApprovalDecision]]:
        for approval in self.list_approvals():
            if isinstance(approval.terms, StudyTerms) and approval.terms.dataset == dataset:
                yield approval.terms, approval.decision

    def find_approval(self, item_id: str) -> Approval | None:
        return self._load_approval(file) if path_exists(file := self._get_path(item_id)) else None

    def get_approval(self, item_id: str) -> Approval:
        if (approval := self.find_approval(item_id)) is None:
            raise InputError(
                f"No job, study or group {item_id!r} has requested approval. See `orion site jobs`."
            )
        return approval

    def set_decision(self, approval: Approval, decision: ApprovalDecision) -> None:
        self._save_approval(approval.model_copy(update={"decision": decision}))

    def cancel_pending(self, has_ended: Callable[[str], bool]) -> None:
        """Cancel each pending job whose id satisfies `has_ended`. Other items outlive their job."""
        for approval in self.list_approvals():
            is_pending = approval.decision is ApprovalDecision.PENDING
            if is_pending and approval.terms.kind == "job" and has_ended(approval.terms.id):
                self.set_decision(approval, ApprovalDecision.CANCELLED)

    def _load_approval(self, file: Path) -> Approval:
        """Parse `file` only if it has changed, since each request of a job reads its study."""
        content = file.read_bytes()
        if file not in self._cache or self._cache[file][0] != content:
            self._cache[file] = content, load_json_model(Approval, file, "an approval")
        return self._cache[file][1]

    def _save_approval(self, approval: Approval) -> None:
        make_private_directory(self._directory)
        write_private_file(self._get_path(approval.terms.id), approval.model_dump_json().encode())

    def _get_path(self, item_id: str) -> Path:
        """Name the file after a hash of `item_id`, which is untrusted."""
        return self._directory / f"{hashlib.sha256(ascii(item_id).encode()).hexdigest()[:32]}.json"
