"""The codecs for the summaries of a site's table and of a group's tables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from orion_core.base.constants import MAX_COLUMNS, MAX_LEVELS, MAX_NAME_LENGTH, MAX_SITES
from orion_core.base.names import clean_name, fold_name
from orion_core.messages import findings
from orion_core.messages.codebook import (
    MAX_QUERIES,
    CodebookRequest,
    CodebookSupport,
    ColumnQuery,
    TableTagRequest,
)
from orion_core.messages.describe import (
    ALL_FLAGS,
    QUANTILE_PROBABILITIES,
    ColumnKind,
    ColumnSummary,
    DescribeRequest,
    DescribeResponse,
    RoleColumns,
    ValueFlag,
    ValueSummary,
)
from orion_protos.codecs.base import MAX_ROWS, Codec, RequestCodec, check_range, check_that
from orion_protos.v1 import codebook_pb2
from orion_protos.v1 import requests_pb2 as pb

_MAX_ROLE_COLUMNS = 16


class DescribeCodec(Codec[DescribeRequest, DescribeResponse]):
    """Error messages quote no string from the response, which is untrusted."""

    request_type = DescribeRequest

    def encode_request(self, request: DescribeRequest, part: slice) -> pb.DescribeRequest:
        return pb.DescribeRequest(**asdict(request))

    def decode_request(self, message: pb.DescribeRequest) -> DescribeRequest:
        names = tuple(message.variables), tuple(message.excluded)
        return DescribeRequest(message.with_values, *names, _decode_roles(message.roles))

    def encode_response(self, response: DescribeResponse) -> pb.DescribeResponse:
        return pb.DescribeResponse(**asdict(response))

    def decode_response(
        self, request: DescribeRequest, parts: Sequence[pb.DescribeResponse]
    ) -> DescribeResponse:
        [message] = parts
        if (row_count := message.row_count if message.HasField("row_count") else None) is not None:
            check_range("`row_count`", row_count, 1, MAX_ROWS)
        for columns in (message.columns, message.values):
            names = [column.name for column in columns]
            check_range("the column count", len(names), 0, MAX_COLUMNS)
            is_unique = len(set(map(fold_name, names))) == len(names)
            check_that(is_unique, "two columns have the same name")
            _check_names(names)
        _check_names(name for finding in message.findings for name in finding.columns)
        _check_names(message.row_keys)
        return DescribeResponse(
            row_count=row_count,
            columns=tuple(_decode_column(column, row_count) for column in message.columns),
            findings=tuple(map(_decode_finding, message.findings)),
            max_parents=message.max_parents,
            releases_sums=message.releases_sums,
            seed_digest=message.seed_digest,
            controls_disclosure=message.controls_disclosure,
            releases_codebook=message.releases_codebook,
            releases_regression=message.releases_regression,
            pools_small_counts=message.pools_small_counts,
            values=tuple(_decode_values(values, row_count or 0) for values in message.values),
            row_keys=tuple(message.row_keys),
        )


class CodebookCodec[RequestT: (CodebookRequest, CodebookSupport)](RequestCodec[RequestT]):
    def __init__(self, request_type: type[RequestT]) -> None:
        self.request_type = request_type

    def encode_request(self, request: RequestT, part: slice) -> codebook_pb2.CodebookRequest:
        return codebook_pb2.CodebookRequest(
            queries=[codebook_pb2.CodebookRequest.Query(**q._asdict()) for q in request.queries],
            roles=codebook_pb2.RoleColumns(**asdict(request.roles)),
        )

    def decode_request(self, message: codebook_pb2.CodebookRequest) -> RequestT:
        check_range("the query count", len(message.queries), 0, MAX_QUERIES)
        queries = (ColumnQuery(q.name, q.has_levels, q.has_quantiles) for q in message.queries)
        return self.request_type(tuple(queries), _decode_roles(message.roles))


class TableTagCodec(RequestCodec[TableTagRequest]):
    request_type = TableTagRequest

    def encode_request(self, request: TableTagRequest, part: slice) -> codebook_pb2.TableTagRequest:
        return codebook_pb2.TableTagRequest(sites=request.sites)

    def decode_request(self, message: codebook_pb2.TableTagRequest) -> TableTagRequest:
        check_range("the site count", len(message.sites), 2, MAX_SITES)
        return TableTagRequest(tuple(message.sites))


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        check_range("the length of a column name", len(name), 1, MAX_NAME_LENGTH)
        check_that(name == clean_name(name), "a column name is not normalised")


def _decode_roles(message: codebook_pb2.RoleColumns) -> RoleColumns:
    roles = RoleColumns(message.outcome, tuple(message.times), tuple(message.others))
    check_range("the number of role columns", len(roles.names), 0, _MAX_ROLE_COLUMNS)
    return roles


def _decode_kind(kind: str) -> ColumnKind:
    check_that(kind in ColumnKind, "a column has an unknown `kind`")
    return ColumnKind(kind)


def _decode_column(column: pb.DescribeResponse.Column, row_count: int | None) -> ColumnSummary:
    if row_count is None:
        return ColumnSummary(column.name, _decode_kind(column.kind), None)
    check_range("`observed_count`", column.observed_count, 1, row_count)
    return ColumnSummary(column.name, _decode_kind(column.kind), column.observed_count)


def _decode_values(message: codebook_pb2.ValueSummary, row_count: int) -> ValueSummary:
    levels, quantiles = tuple(message.levels), tuple(message.quantiles)
    for count in (message.observed_count, message.rough_observed_count):
        check_range("an observed count", count, 0, row_count)
    for count in (message.rough_minority_count, *message.rough_level_counts):
        check_range("a rough count", count, 0, MAX_ROWS)
    check_range("the level count", len(levels), 0, MAX_LEVELS)
    check_that(len(set(levels)) == len(message.rough_level_counts) == len(levels), "bad `levels`")
    for text in (*levels, message.unit):
        check_range("the length of a label", len(text), 0, MAX_NAME_LENGTH)
    check_that(len(quantiles) in (0, len(QUANTILE_PROBABILITIES)), "bad number of `quantiles`")
    is_valid = all(map(math.isfinite, quantiles)) and list(quantiles) == sorted(quantiles)
    check_that(is_valid, "`quantiles` are not finite and ascending")
    return ValueSummary(
        message.name,
        _decode_kind(message.kind),
        message.rough_observed_count,
        message.rough_minority_count,
        message.observed_count if message.HasField("observed_count") else None,
        levels,
        tuple(message.rough_level_counts),
        quantiles,
        message.unit,
        ValueFlag(message.flags & ALL_FLAGS),
    )


def _decode_finding(message: pb.DescribeResponse.Finding) -> findings.Finding:
    check_that(message.kind in findings.FindingKind, "a finding has an unknown `kind`")
    kind = findings.FindingKind(message.kind)
    if kind in findings.EXCLUDED_KINDS | findings.DERIVED_KINDS:
        check_that(bool(message.columns), f"a finding of kind '{kind}' names no column")
    if kind in findings.SENTINEL_KINDS:
        check_range("a sentinel index", message.count, 0, len(findings.SENTINEL_VALUES) - 1)
    return findings.Finding(kind, tuple(message.columns), message.count)
