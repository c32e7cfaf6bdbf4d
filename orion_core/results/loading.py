"""Loading of stored results. This is the only module that knows the layouts of older releases."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, RootModel

from orion_core.base.errors import InputError
from orion_core.base.files import FilePath, load_json_model
from orion_core.results.base import ResultKind
from orion_core.results.causes import CausesResult
from orion_core.results.codebook import CodebookResult
from orion_core.results.discovery import LegacyMethod, Result
from orion_core.results.effect import EffectResult
from orion_core.results.model import NO_MODEL, OutcomeModel

AnyResult = Result | CausesResult | EffectResult | CodebookResult

_RETIRED_NEIGHBOUR_FIELDS = ("graph_bits", "likelihood_bits", "stability_bits")


def _upgrade_result(stored: Any) -> Any:
    """Convert a graph or causes result of 0.1.0 or 0.2.0, which has no `kind`, in place.

    Raises ValueError for an unknown `kind`. Other malformed content is left to validation.
    """
    if not isinstance(stored, dict) or stored.get("kind") in list(ResultKind):
        return stored
    if "kind" in stored:
        raise ValueError(f"kind {stored['kind']!r} is unknown to this release. Upgrade ORION")
    stored["kind"] = ResultKind.CAUSES if "verdict" in stored else ResultKind.DISCOVER
    edges, neighbours = _get_objects(stored, "edges"), _get_objects(stored, "neighbours")

    retired = {
        f"neighbours.{index}.{name}": neighbour.pop(name, None)
        for index, neighbour in enumerate(neighbours)
        for name in _RETIRED_NEIGHBOUR_FIELDS
    }
    if isinstance(settings := stored.get("settings"), dict):
        retired["settings.row_charge"] = settings.pop("row_charge", None)
    stored["retired_fields"] = {path: value for path, value in retired.items() if value is not None}

    # 0.1.0 wrote neither `decided_by` nor `confounded`. 0.2.0 saved both as empty lists again.
    unexplained = [e for e in edges + neighbours if e.get("decided") and not e.get("decided_by")]
    for edge in unexplained:
        is_given = edge.get("directed_by_knowledge") or edge.get("direction_bits") is None
        edge["decided_by"] = ["knowledge" if is_given else "score"]
    if stored["kind"] is ResultKind.DISCOVER and (unexplained or "confounded" not in stored):
        stored["legacy_methods"] = list(LegacyMethod)
    return stored


def _get_objects(stored: dict[str, Any], field: str) -> list[dict[str, Any]]:
    items = stored.get(field)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


class StoredResult(RootModel[AnyResult]):
    """A result of any kind and release. Validation upgrades it to the current layout."""

    root: Annotated[AnyResult, Field(discriminator="kind"), BeforeValidator(_upgrade_result)]


class _FileHeader(BaseModel):
    verdict: object = None


def parse_result(text: str | bytes) -> AnyResult:
    """Parse the JSON of a result of any kind. Raises ValidationError if it is invalid."""
    return StoredResult.model_validate_json(text).root


def load_result(path: FilePath) -> AnyResult:
    """Read a saved result of any kind. Raises InputError if it is unreadable or invalid."""
    return load_json_model(StoredResult, path, "an ORION result").root


def load_outcome_model(path: FilePath) -> OutcomeModel:
    description = "a result or a model from `orion causes`"
    if load_json_model(_FileHeader, path, description).verdict is None:
        return load_json_model(OutcomeModel, path, description)
    result = CausesResult.load(path)
    if result.model is None:
        reasons = [note.text for note in result.findings if note.kind == NO_MODEL]
        raise InputError(" ".join([f"{path} holds no model.", *reasons]))
    return result.model
