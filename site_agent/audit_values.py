"""Storing protobuf messages in audit records, and decoding them into JSON values."""

import base64
import copy
import hashlib
import zlib
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from orion_core.base.arrays import Ints
from orion_protos.arrays import encode_array, view_array
from orion_protos.v1.agent_pb2 import Refusal, SiteRequest, SiteResponse, SiteStatus
from orion_protos.v1.requests_pb2 import Array
from site_agent.audit import AuditLog
from site_agent.audit_chain import AuditRecord

RESPONSE_EVENT, _STATUS_EVENT = "answer", "offer"
# The stored name of each protobuf field whose name differs in the audit log's format.
_STORED_NAMES: dict[str | None, str] = {
    "body": RESPONSE_EVENT,
    "share": RESPONSE_EVENT,
    "residual_test": "check",
    "gaussian_process": "process",
    "gram": "sums",
}


def record_response(
    audit: AuditLog, request: SiteRequest, response: SiteResponse, contribution: Ints | None = None
) -> None:
    """Record a share as its `contribution` and the hash of its masked form, which is random."""
    event, kind = response.WhichOneof("kind") or "", request.body.WhichOneof("kind")
    details: dict[str, object] = {}
    if event == "refusal":
        details["rule"] = Refusal.Rule.Name(response.refusal.rule).lower()
    if request.group.keys:
        details["group"] = [key.site for key in request.group.keys]
    if contribution is not None:
        details["contributed"] = _compress_message(encode_array(contribution, np.int64))
        details["share_sha256"] = hashlib.sha256(response.share).hexdigest()
    # Keys and ciphertexts would tell the reader nothing.
    asked, released = copy.copy(request), copy.copy(response)
    asked.ClearField("group")
    asked.body.ClearField("support_total")
    released.ClearField("share")
    released.ClearField("introduction")
    audit.append_record(
        _STORED_NAMES.get(event, event),
        job=request.job.id,
        analyst=request.job.analyst,
        purpose=request.job.purpose,
        question=_STORED_NAMES.get(kind, kind),
        dataset_version=response.dataset_version,
        **details,
        asked=_compress_message(asked),
        released=_compress_message(released),
    )


def record_status(audit: AuditLog, status: SiteStatus) -> None:
    audit.append_record(_STATUS_EVENT, released=_compress_message(status))


def decode_record(record: AuditRecord) -> AuditRecord:
    """Return `record` with its request, response and unmasked contribution as JSON values."""
    released_type = SiteStatus if record["event"] == _STATUS_EVENT else SiteResponse
    types: dict[str, type[Message]] = {
        "asked": SiteRequest,
        "released": released_type,
        "contributed": Array,
    }
    return record | {
        key: _decode_message(record[key], types[key]) for key in types if key in record
    }


def _compress_message(message: Message) -> str:
    return base64.b64encode(zlib.compress(message.SerializeToString(), level=1)).decode()


def _decode_message(text: str, message_type: type[Message]) -> Any:
    try:
        return to_json_value(message_type.FromString(zlib.decompress(base64.b64decode(text))))
    except ValueError, TypeError, zlib.error, DecodeError:
        return {"damaged": text}


def to_json_value(value: Any) -> Any:
    """Convert a message or a field's value. As on the wire, zero and empty fields are omitted."""
    if isinstance(value, Array):
        try:
            return view_array(value).tolist()
        except ValueError:
            return {"malformed": value.data.hex()}
    if isinstance(value, bytes):
        return value.hex()
    if not isinstance(value, Message):
        return value
    fields: dict[str, Any] = {}
    for field, content in value.ListFields():
        if field.enum_type and content in field.enum_type.values_by_number:
            fields[field.name] = field.enum_type.values_by_number[content].name.lower()
        elif field.is_repeated:
            fields[field.name] = list(map(to_json_value, content))
        else:
            fields[field.name] = to_json_value(content)
    return fields
