"""Request handling. A response is released only if it is allowed, within quota and audited."""

import errno
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import structlog

from orion_core.base.arrays import Ints
from orion_core.base.errors import InputError
from orion_core.base.study_errors import StudyError
from orion_core.messages.aggregation import MIN_POOLING_SITES, SumRequest, SupportRequest
from orion_core.messages.describe import DescribeRequest
from orion_core.messages.federation import Request
from orion_protos.codecs.registry import SUM_CODECS, decode_request, encode_response
from orion_protos.transport import MAX_MESSAGE_BYTES
from orion_protos.v1 import agent_pb2 as pb
from orion_protos.v1.aggregation_pb2 import Group
from site_agent.aggregation.keys import GroupError, SiteKeys
from site_agent.aggregation.member import AggregationMember
from site_agent.audit_values import record_response
from site_agent.config import SiteConfig
from site_agent.datasets import DatasetCache, DatasetSnapshot
from site_agent.logs import redact_exception
from site_agent.policy.accounts import QuotaAccounts
from site_agent.policy.approvals import ApprovalDecision, ApprovalStore, GroupTerms
from site_agent.policy.groups import GroupGuard, build_group_terms
from site_agent.policy.job_rules import JobPolicy, RefusalError, RequestRejectedError
from site_agent.policy.request_rules import REQUEST_RULES
from site_agent.policy.studies import build_fault, resolve_study
from site_agent.state import SiteStateDirectory

log = structlog.get_logger()

_MAX_BODY_BYTES = MAX_MESSAGE_BYTES - 1024  # Leaves room for the enclosing messages.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class PolicyEnforcer:
    def __init__(self, state: SiteStateDirectory, site: str) -> None:
        self.datasets = DatasetCache(state, site)
        self.audit = state.open_audit_log()
        self._state, self._site = state, site
        self._member: tuple[bytes, AggregationMember] | None = None
        self._approvals = ApprovalStore(state.approval_directory)
        self._groups = GroupGuard(state, self._approvals)
        self.accounts = QuotaAccounts(state)

    def load_member(self) -> AggregationMember:
        """Return the site's keys for secure aggregation, which change if it joins again."""
        key_pem = self._state.load_identity().key_pem
        if self._member is None or self._member[0] != key_pem:
            self._member = key_pem, AggregationMember(SiteKeys(self._site, key_pem))
        return self._member[1]

    def handle_request(self, message: pb.SiteRequest) -> pb.SiteResponse:
        """Return the audited response, refusal or failure. This method is not thread-safe."""
        contribution = None
        try:
            response, contribution = self._compute_response(message)
        except GroupError as error:
            log.error("cannot verify the group of sites", job=message.job.id, cause=str(error))
            response = pb.SiteResponse(failure=pb.GROUP_INVALID)
        except RequestRejectedError as rejection:
            response = rejection.response
        except Exception as error:  # noqa: BLE001 - its message must not be sent or logged
            log.error("request failed", job=message.job.id, **redact_exception(error))
            is_disk_error = isinstance(error, OSError) and error.errno in _DISK_ERRORS
            response = pb.SiteResponse(failure=pb.CANNOT_WRITE if is_disk_error else pb.INTERNAL)
        response.id = message.id
        try:
            record_response(self.audit, message, response, contribution)
        except OSError as error:
            log.error("cannot write the audit log, so nothing is released", cause=str(error))
            return pb.SiteResponse(id=message.id, failure=pb.CANNOT_WRITE)
        if response.HasField("refusal"):
            rule = pb.Refusal.Rule.Name(response.refusal.rule).lower()
            log.info("refused", job=message.job.id, analyst=message.job.analyst, rule=rule)
        return response

    def is_awaiting_approval(self, message: pb.SiteRequest) -> bool:
        with suppress(ValueError, OSError, RequestRejectedError):
            return self._check_approvals(
                self._build_policy(message.job, self._state.load_config()), message
            )
        return False

    def cancel_approvals(self, has_ended: Callable[[str], bool]) -> None:
        with suppress(InputError, OSError):
            self._approvals.cancel_pending(has_ended)

    def _compute_response(self, message: pb.SiteRequest) -> tuple[pb.SiteResponse, Ints | None]:
        """Return the response and, if it is a share, its values before masking."""
        with _report_failure(pb.CONFIG_INVALID):
            self.accounts.maintain_records()
            config = self._state.load_config()
        with _report_failure(pb.MALFORMED_REQUEST):
            policy = self._build_policy(message.job, config)
            request = decode_request(message.body)
        if (rules := REQUEST_RULES.get(type(request))) is None:
            raise RequestRejectedError(failure=pb.MALFORMED_REQUEST)
        rules.check_policy(policy, request)
        if self._check_approvals(policy, message):
            log.warning("a job awaits approval; see `orion site jobs`", job=message.job.id)
            raise RequestRejectedError(pending=pb.Pending())

        snapshot = self._load_snapshot(policy, message.dataset_version)
        if snapshot.site.table.row_count < config.min_rows:
            self._check_small_site(config, message.group, request, snapshot)
        with _report_failure(pb.DATA_UNREADABLE):
            served = self.accounts.compare_snapshot(policy.dataset_name, config, snapshot)
        if served.small_change_count:
            log.warning("a few rows changed; see `orion site accept`", dataset=policy.dataset_name)
            raise RefusalError(
                pb.Refusal.FEW_ROWS_CHANGED
                if served.source.needs_acceptance
                else pb.Refusal.FEW_PATIENTS_CHANGED
            )
        meter = self.accounts.open_meter(policy, snapshot, served)
        with _report_failure(pb.MALFORMED_REQUEST):
            usages = rules.measure_usage(meter, request).list_parts()
        for usage in usages:
            if usage.needed > (remaining := max(usage.remaining, 0)):
                raise RefusalError(usage.rule, allowed=remaining, needed=usage.needed)
        try:
            response, contribution = self._run_request(message, request, snapshot)
        except InputError:
            # A streamed file that changes during a pass also raises this. Report that first.
            with _report_failure(pb.DATA_UNREADABLE):
                if self.datasets.discard_if_stale(policy.dataset_name, config, snapshot):
                    raise RequestRejectedError(failure=pb.DATA_CHANGED) from None
            raise RequestRejectedError(failure=pb.MALFORMED_REQUEST) from None
        if response.ByteSize() > _MAX_BODY_BYTES:
            raise RequestRejectedError(failure=pb.RESPONSE_TOO_LARGE)
        if response.share and (group := self._find_group(message)):
            self._groups.pin_first_group(group, self.audit)
        self.accounts.record_release(snapshot, served, usages)
        if not message.dataset_version:
            first_served = datetime.fromtimestamp(served.file.stat().st_mtime, UTC)
            response.version_date = first_served.date().isoformat()
            response.holds_back_rows = bool(snapshot.content.held_back_count)
        return response, contribution

    def _build_policy(self, job: pb.JobTerms, config: SiteConfig) -> JobPolicy:
        """Raise RequestRejectedError if the job is refused, or ValueError for an invalid study."""
        policy = JobPolicy(job, config)
        if study := resolve_study(job, policy.dataset_name, self._approvals):
            policy.add_study(study, self._site)
        return policy

    def _run_request(
        self, message: pb.SiteRequest, request: Request[Any], snapshot: DatasetSnapshot
    ) -> tuple[pb.SiteResponse, Ints | None]:
        response, member = pb.SiteResponse(dataset_version=snapshot.version), self.load_member()
        if isinstance(request, SumRequest | SupportRequest):
            response.share, values = member.compute_share(message, request, snapshot)
            return response, values
        response.body.CopyFrom(encode_response(request, snapshot.site.handle_request(request)))
        if isinstance(request, DescribeRequest) and message.group.keys:
            response.introduction.CopyFrom(member.introduce_site(message.group, snapshot))
        return response, None

    def _check_small_site(
        self, config: SiteConfig, group: Group, request: Request[Any], snapshot: DatasetSnapshot
    ) -> None:
        """Allow a site below `min_rows` only to describe its columns and to add to large totals."""
        refusal = RefusalError(pb.Refusal.MIN_ROWS, allowed=config.min_rows)
        if len(group.keys) < MIN_POOLING_SITES:
            raise refusal
        if not config.pool_small_counts:
            raise RefusalError(pb.Refusal.POOL_SMALL_COUNTS, allowed=config.min_rows)
        if isinstance(request, SumRequest | SupportRequest):
            members = self.load_member().open_session(group, snapshot).group.members
            if sum(member.row_count for member in members) < config.min_rows:
                raise refusal
        elif not isinstance(request, DescribeRequest):
            raise refusal

    def _check_approvals(self, policy: JobPolicy, message: pb.SiteRequest) -> bool:
        """Request every approval that `message` needs, and return whether any is still pending."""
        config, job, decisions = policy.config, message.job, {}
        if config.approve_groups and (group := self._find_group(message)):
            decisions[pb.Refusal.APPROVE_GROUPS] = self._groups.request_decision(group, job.analyst)
        if policy.study:
            decisions[pb.Refusal.STUDY] = self._approvals.request_decision(
                policy.study, job.analyst
            )
        if config.approve_jobs:
            decisions[pb.Refusal.APPROVE_JOBS] = self._approvals.request_decision(job)
        for rule, decision in decisions.items():
            if decision is ApprovalDecision.DECLINED:
                raise RefusalError(rule)
        return ApprovalDecision.PENDING in decisions.values()

    def _find_group(self, message: pb.SiteRequest) -> GroupTerms | None:
        """Return the group that `message` introduces, or to whose total it requests a share."""
        if not message.group.keys and message.body.WhichOneof("kind") not in SUM_CODECS:
            return None
        return build_group_terms(self.load_member().verify_keys(message.group).fingerprints)

    def _load_snapshot(self, policy: JobPolicy, version: str) -> DatasetSnapshot:
        """Return the job's dataset, which must have `version` unless that is empty."""
        name, config, study = policy.dataset_name, policy.config, policy.study
        with _report_failure(pb.DATA_UNREADABLE):
            try:
                snapshot = self.datasets.load_snapshot(name, config, study, version)
            except StudyError as error:
                log.error("cannot apply a study; see `orion site show`", study=study and study.id)
                raise RequestRejectedError(
                    study_fault=study and build_fault(error, study.study)
                ) from None
        if version not in ("", snapshot.version):
            raise RequestRejectedError(failure=pb.DATA_CHANGED)
        return snapshot


@contextmanager
def _report_failure(code: pb.Failure.ValueType) -> Generator[None]:
    """Replace a ValueError by `code`. Its message may hold a cell value, so it is discarded."""
    try:
        yield
    except ValueError:
        log.error("cannot serve the request", cause=pb.Failure.Name(code).lower())
        raise RequestRejectedError(failure=code) from None
