"""Request and response bodies of the REST API, shared by the server and the client."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from orion_core.base.constants import (
    DEFAULT_SIGNIFICANCE,
    MAX_COLUMNS,
    MAX_LEVELS,
    MAX_NAME_LENGTH,
    MAX_SITES,
    TargetPopulation,
)
from orion_core.base.errors import Question
from orion_core.base.settings import (
    CausesSettings,
    CodebookSettings,
    EffectSettings,
    Horizon,
    LevelLabel,
    Settings,
)
from orion_core.results.base import ResultKind

PRINTABLE_PATTERN = r"^[^\x00-\x1f\x7f]*$"
Name = Annotated[str, StringConstraints(min_length=1, max_length=255, pattern=PRINTABLE_PATTERN)]

MAX_BODY_VALUES = 50_000
MAX_LONG_POLL_SECONDS = 30
DEFAULT_WAIT_SECONDS = 3600
DEFAULT_INVITATION_HOURS = 72
DEFAULT_TOKEN_DAYS = 400


def check_body_size(content: object) -> object:
    """Bound a request body's lists before validation, which builds an error for every item."""
    pending, value_count = [content], 0
    while pending:
        if isinstance(value := pending.pop(), list | dict):
            if (value_count := value_count + len(value)) > MAX_BODY_VALUES:
                raise ValueError(f"the body exceeds the limit of {MAX_BODY_VALUES:,} values")
            pending += value.values() if isinstance(value, dict) else value
    return content


class RequestBody(BaseModel):
    """A body sent by a caller. Unknown fields are rejected, so a typo cannot pass silently."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _limit_size(cls, content: object) -> object:
        return check_body_size(content)


class ResponseBody(BaseModel):
    """A body sent by the coordinator. Clients ignore fields that a later release adds."""

    model_config = ConfigDict(frozen=True)


class Page[Item](ResponseBody):
    items: list[Item]
    next: str | None = Field(description="Pass as `after` for the next page; null on the last.")


class ProblemDetails(ResponseBody):
    """An error response in the format of RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


JobKind = ResultKind
type JobSettings = Settings | CausesSettings | EffectSettings | CodebookSettings
_SETTINGS_TYPES: dict[JobKind, type[JobSettings]] = {
    JobKind.DISCOVER: Settings,
    JobKind.CAUSES: CausesSettings,
    JobKind.EFFECT: EffectSettings,
    JobKind.CODEBOOK: CodebookSettings,
}
_KIND_SPECIFIC_FIELDS = sorted(EffectSettings.model_fields.keys() - Settings.model_fields.keys())


class JobRequest(Settings):
    """The settings of an analysis, with the sites that it runs on and its purpose."""

    kind: JobKind = JobKind.DISCOVER
    outcome: Name | None = Field(
        default=None, validate_default=True, description="Required for `causes` and `effect` jobs."
    )
    treatment: Name | None = Field(
        default=None, validate_default=True, description="Required for `effect` jobs."
    )
    treated: LevelLabel | None = Field(default=None, description="The treatment level of interest.")
    control: LevelLabel | None = Field(default=None, description="The reference level.")
    event: LevelLabel | None = Field(default=None, description="The outcome's event level.")
    time: Name | None = Field(default=None, description="The follow-up time column.")
    adjust: tuple[Name, ...] | None = Field(
        default=None, max_length=MAX_COLUMNS, description="Confounders. By default, auto-selected."
    )
    by: Name | None = Field(default=None, description="A baseline categorical subgroup column.")
    linear: bool = Field(default=False, description="Use only linear terms for confounders.")
    estimand: TargetPopulation = Field(
        default=TargetPopulation.ALL, description="Among all patients, or among the treated."
    )
    horizon: Horizon | None = Field(default=None, description="The time at which to compare risks.")
    competing: tuple[LevelLabel, ...] = Field(
        default=(), max_length=MAX_LEVELS, description="Outcome levels that preclude the event."
    )
    entry: Name | None = Field(default=None, description="The delayed entry time column.")
    person_time: Name | None = Field(default=None, description="The exposure time of a count.")
    cluster: Name | None = Field(default=None, description="For cluster-robust intervals.")
    crude: bool = Field(default=False, description="Adjust for no covariate.")
    significance: float = Field(
        default=DEFAULT_SIGNIFICANCE, gt=0, lt=1, description="Level of the invariance test."
    )
    sites: tuple[Name, ...] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_SITES,
        description="By default, every enrolled site granted to the caller.",
    )
    dataset: Name | None = Field(default=None, description="By default, each site's only dataset.")
    purpose: str = Field(
        default="", max_length=500, pattern=PRINTABLE_PATTERN, description="Shown to the sites."
    )
    wait_seconds: float = Field(
        default=DEFAULT_WAIT_SECONDS, gt=0, le=30 * 86400, description="Timeout for offline sites."
    )

    @field_validator("variables", "exclude")
    @classmethod
    def _validate_name_limits(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and (len(names) > MAX_COLUMNS or max(map(len, names)) > MAX_NAME_LENGTH):
            raise ValueError(f"the limit is {MAX_COLUMNS:,} names of {MAX_NAME_LENGTH} characters")
        return names

    @field_validator("outcome", "treatment")
    @classmethod
    def _require_field_for_kind(cls, name: str | None, info: ValidationInfo) -> str | None:
        kind = info.data.get("kind", JobKind.DISCOVER)
        if name is None and info.field_name in _SETTINGS_TYPES[kind].model_fields:
            raise ValueError(f"a job of kind '{kind}' requires {info.field_name}")
        return name

    @field_validator("kind")
    @classmethod
    def _reject_discovery_settings(cls, kind: JobKind, info: ValidationInfo) -> JobKind:
        for name, field in Settings.model_fields.items():
            is_set = info.data.get(name, field.default) != field.default
            if is_set and name not in _SETTINGS_TYPES[kind].model_fields:
                raise ValueError(f"a job of kind '{kind}' does not accept {name}")
        return kind

    @field_validator(*_KIND_SPECIFIC_FIELDS)
    @classmethod
    def _reject_field_of_other_kind(cls, value: object, info: ValidationInfo) -> object:
        kind, name = info.data.get("kind", JobKind.DISCOVER), str(info.field_name)
        is_set = value != cls.model_fields[name].default
        if is_set and name not in _SETTINGS_TYPES[kind].model_fields:
            raise ValueError(f"a job of kind '{kind}' does not accept {name}")
        return value

    @model_validator(mode="after")
    def _reject_lone_surrogates(self) -> Self:
        """Reject unpaired surrogates, which JSON allows but databases and protobuf do not."""
        try:
            self.model_dump_json()
        except ValueError:
            raise ValueError("names must be valid unicode") from None
        return self

    @property
    def searches_graph(self) -> bool:
        return self.kind in (JobKind.DISCOVER, JobKind.CAUSES)

    @property
    def settings(self) -> JobSettings:
        model = _SETTINGS_TYPES[self.kind]
        return model(**{name: getattr(self, name) for name in model.model_fields})


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REFUSED = "refused"
    CANCELLED = "cancelled"

    @property
    def is_finished(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING, JobState.WAITING)


class JobProgress(ResponseBody):
    stage: str = "queued"
    rounds: int = 0
    fits: int = 0


class SiteWait(ResponseBody):
    site: str
    reason: Literal["offline", "approval"]
    deadline: datetime


class ErrorCode(StrEnum):
    INVALID_INPUT = "invalid_input"
    REFUSED = "refused"
    DEADLINE = "deadline"
    DATA_CHANGED = "data_changed"
    BAD_REPLY = "bad_reply"
    SITE_FAILED = "site_failed"
    SITE_LEFT = "site_left"
    REVOKED = "revoked"
    TOO_LARGE = "too_large"
    CRASHED = "crashed"
    RESTORED = "restored"
    INTERNAL = "internal"


class JobError(ResponseBody):
    code: ErrorCode
    message: str
    site: str | None = None
    rule: str | None = Field(default=None, description="The site config key behind a refusal.")
    sites: list[str] = Field(default=[], description="Every site that refused the job.")
    options: list[str] = Field(default=[], description="The job settings that would resolve it.")
    questions: list[Question] = Field(default=[], description="The decisions that the job needs.")


class Job(ResponseBody):
    id: str
    state: JobState
    analyst: str
    sites: list[str]
    request: JobRequest
    progress: JobProgress
    waiting_for: list[SiteWait] = []
    slow_sites: list[str] = Field(default=[], description="The sites that delay the current round.")
    error: JobError | None = None
    created_at: datetime
    finished_at: datetime | None = None


class SiteState(StrEnum):
    INVITED = "invited"
    ONLINE = "online"
    PAUSED = "paused"
    FAULTY = "faulty"
    OFFLINE = "offline"
    REVOKED = "revoked"
    WITHDRAWN = "withdrawn"


class DatasetSummary(ResponseBody):
    name: str
    columns: list[str]
    quotas: dict[str, int] = Field(default={}, description="The percentage left, by config key.")
    is_readable: bool = True


class SiteStatusRecord(ResponseBody):
    """What the coordinator knows of a site from its last connection."""

    datasets: list[DatasetSummary] = Field(description="The datasets at the last connection.")
    version: str | None = Field(default=None, description="The agent's release of ORION.")
    certificate_expires_at: datetime | None = None


class SiteRejection(ResponseBody):
    at: datetime
    reason: str


class Site(SiteStatusRecord):
    name: str
    state: SiteState
    last_seen: datetime | None
    pending_approvals: int = Field(default=0, description="Jobs, studies and groups, if connected.")
    last_rejection: SiteRejection | None = Field(
        default=None, description="Why the coordinator last rejected the site's connection."
    )


class InvitationRequest(RequestBody):
    site: Name
    hours: float = Field(default=DEFAULT_INVITATION_HOURS, gt=0, le=30 * 24)


class Invitation(ResponseBody):
    site: str
    code: str = Field(description="The single-use token for `orion site join`.")
    expires_at: datetime


class EnrolmentRequest(RequestBody):
    secret: Name
    signing_request: str = Field(max_length=8192, description="PKCS #10, in PEM.")


class EnrolmentResponse(ResponseBody):
    certificate: str
    addresses: list[str] = Field(description="The gRPC addresses, in order of preference.")
    analysts: list[str] = Field(description="The analysts currently granted the site, for review.")


class TokenRole(StrEnum):
    ADMIN = "admin"
    ANALYST = "analyst"


class SiteGrant(RequestBody):
    sites: tuple[Name, ...] = Field(
        default=(), max_length=MAX_SITES, description="Ignored for admins, who can use all sites."
    )


class TokenRequest(SiteGrant):
    name: Name = Field(description="The token's holder, as recorded in jobs and audit logs.")
    role: TokenRole = TokenRole.ANALYST
    days: float = Field(default=DEFAULT_TOKEN_DAYS, gt=0, le=3660, description="Its lifetime.")


class Token(ResponseBody):
    id: str
    name: str
    role: TokenRole
    sites: list[str]
    created_at: datetime
    expires_at: datetime | None = Field(default=None, description="Null before release 0.3.0.")

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)

    def can_use_site(self, site: str) -> bool:
        return self.role is TokenRole.ADMIN or site in self.sites

    def can_view_job(self, job: Job) -> bool:
        """Return True for an admin, or a token with the job's analyst name and all its sites."""
        is_owner = job.analyst == self.name and all(map(self.can_use_site, job.sites))
        return is_owner or self.role is TokenRole.ADMIN


class NewToken(Token):
    secret: str = Field(description="The bearer token. It is shown once and stored as a hash.")
