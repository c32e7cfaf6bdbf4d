"""Loading and validation of user-written YAML and JSON documents, such as configs."""

import json
import math
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from orion_core.base.constants import MAX_DOCUMENT_BYTES
from orion_core.base.errors import InputError
from orion_core.base.files import FilePath
from orion_core.base.names import suggest_name


def _build_mapping(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return `pairs` as a dict. Raises ValueError for a duplicate key, which parsers ignore."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice. Merge the two entries")
        mapping[key] = value
    return mapping


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, because YAML would parse a column named NO as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return _build_mapping(self.construct_pairs(node, deep))


def load_document[Model: BaseModel](model: type[Model], path: FilePath, file_kind: str) -> Model:
    """Read a YAML or JSON file as `model`. Raises InputError, which names it by `file_kind`."""
    path = Path(path)
    subject = f"The {file_kind} file {path}"
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_DOCUMENT_BYTES // 1024**2} MiB")
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            content = json.loads(text, object_pairs_hook=_build_mapping)
        else:
            content = yaml.load(text, _StringLoader)
    except OSError as error:
        raise InputError(f"{subject} cannot be opened: {error.strerror}.") from None
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{subject} cannot be read: {' '.join(str(error).split())}.") from None
    if isinstance(content, dict):
        content = {key: value for key, value in content.items() if value not in ("", None)}
    return validate_model(model, content or {}, subject)


def format_flow_yaml(value: str | Sequence[str]) -> str:
    """Return a list in YAML's flow style, or a name quoted as it must be inside such a list."""
    if isinstance(value, str):
        return format_flow_yaml([value])[1:-1]
    text = yaml.safe_dump(list(value), default_flow_style=True, allow_unicode=True, width=math.inf)
    return text.strip()


def validate_model[Model: BaseModel](model: type[Model], content: object, subject: str) -> Model:
    """Return `content` as `model`. Raises InputError about `subject` for the first violation."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        detail = error.errors()[0]
    location = " > ".join(f"entry {k + 1}" if isinstance(k, int) else k for k in detail["loc"])
    if detail["type"] == "extra_forbidden":
        hint = suggest_name(str(detail["loc"][-1]), _list_keys(model, detail["loc"][:-1]))
        raise InputError(f"{subject} has an unknown key, {location!r}. {hint}")
    cause = detail["msg"].removeprefix("Value error, ").replace("a valid tuple", "a [list]")
    if location:
        raise InputError(f"{subject} is invalid at {location}: {cause}.")
    if detail["type"] == "value_error":
        raise InputError(f"{subject} is invalid: {cause}.")
    raise InputError(f"{subject} must be a mapping with keys {', '.join(model.model_fields)}.")


def _list_keys(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    """Return the valid keys of the model that is nested in `model` at `location`."""
    for key in location:
        field = model.model_fields.get(str(key))
        pending = [field.annotation] if field else []
        while pending:
            annotation = pending.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model = annotation
            pending += get_args(annotation)
    return list(model.model_fields)
