"""Codecs for the requests of an effect job. Every decoded model has passed `validate_model`."""

from collections.abc import Sequence

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import ValidationError

from orion_core.base.constants import MAX_COLUMNS, MAX_SITES
from orion_core.messages.cohort import (
    Cohort,
    CohortModels,
    CohortSupport,
    ModelParameters,
    validate_cohort,
    validate_cohort_models,
)
from orion_core.messages.design import list_factors
from orion_core.messages.effect import (
    MAX_OWN_ANALYSES,
    ArmMeansRequest,
    BalanceRequest,
    BaselineRequest,
    ClusteringRequest,
    SiteEffectRequest,
    SiteEffectResponse,
    SuppressionReason,
)
from orion_protos.codecs import regression
from orion_protos.codecs.base import Codec, RequestCodec, check_range, check_that
from orion_protos.v1 import effects_pb2 as pb


class CohortCodec(RequestCodec[CohortSupport]):
    request_type = CohortSupport

    def encode_request(self, request: CohortSupport, part: slice) -> pb.Cohort:
        return _encode_cohort(request.cohort)

    def decode_request(self, message: pb.Cohort) -> CohortSupport:
        return CohortSupport(_decode_cohort(message))


class BaselineCodec(RequestCodec[BaselineRequest]):
    request_type = BaselineRequest

    def encode_request(self, request: BaselineRequest, part: slice) -> pb.BaselineRequest:
        return pb.BaselineRequest(cohort=_encode_cohort(request.cohort), sites=request.sites)

    def decode_request(self, message: pb.BaselineRequest) -> BaselineRequest:
        check_range("the site count", len(message.sites), 1, MAX_SITES)
        return BaselineRequest(_decode_cohort(message.cohort), tuple(message.sites))


class BalanceCodec(RequestCodec[BalanceRequest]):
    request_type = BalanceRequest

    def encode_request(self, request: BalanceRequest, part: slice) -> pb.CohortModels:
        return _encode_models(request.models)

    def decode_request(self, message: pb.CohortModels) -> BalanceRequest:
        return BalanceRequest(_decode_models(message, needs_outcome=False))


class ArmMeansCodec(RequestCodec[ArmMeansRequest]):
    request_type = ArmMeansRequest

    def encode_request(self, request: ArmMeansRequest, part: slice) -> pb.CohortModels:
        return _encode_models(request.models)

    def decode_request(self, message: pb.CohortModels) -> ArmMeansRequest:
        models = _decode_models(message, needs_outcome=True)
        check_that(models.cohort.has_arm_means, "the cohort has no means to compare")
        return ArmMeansRequest(models)


class ClusteringCodec(RequestCodec[ClusteringRequest]):
    request_type = ClusteringRequest

    def encode_request(self, request: ClusteringRequest, part: slice) -> pb.ClusteringRequest:
        return pb.ClusteringRequest(treatment=request.treatment, columns=request.columns)

    def decode_request(self, message: pb.ClusteringRequest) -> ClusteringRequest:
        check_range("the column count", len(message.columns), 1, 2 * MAX_COLUMNS)
        return ClusteringRequest(message.treatment, tuple(message.columns))


class SiteEffectCodec(Codec[SiteEffectRequest, SiteEffectResponse]):
    request_type = SiteEffectRequest
    max_part_fits = MAX_OWN_ANALYSES

    def encode_request(self, request: SiteEffectRequest, part: slice) -> pb.SiteEffectRequest:
        return pb.SiteEffectRequest(analyses=map(_encode_models, request.analyses))

    def decode_request(self, message: pb.SiteEffectRequest) -> SiteEffectRequest:
        analyses = tuple(_decode_models(models, needs_outcome=True) for models in message.analyses)
        check_that(not any(m.cohort.is_subgroup for m in analyses), "a cohort is a subgroup")
        return SiteEffectRequest(analyses)

    def encode_response(self, response: SiteEffectResponse) -> pb.SiteEffectResponse:
        return pb.SiteEffectResponse(**response.model_dump())

    def decode_response(
        self, request: SiteEffectRequest, parts: Sequence[Message]
    ) -> SiteEffectResponse:
        [message] = parts
        content = MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            use_integers_for_enums=True,
        )
        try:
            response = SiteEffectResponse.model_validate(content)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise ValueError(f"`{field}` is missing or out of range") from None
        if response.suppression:
            return SiteEffectResponse(suppression=response.suppression)
        check_that(len(response.analyses) == len(request.analyses), "an analysis is missing")
        arm_count, event_count = len(response.arm_rows), len(response.arm_events)
        is_valid = arm_count in (0, request.analyses[0].cohort.arm_count)
        check_that(is_valid and event_count in (0, arm_count), "the counts do not match the arms")
        return response

    def decode_refusal(self) -> SiteEffectResponse:
        return SiteEffectResponse(suppression=SuppressionReason.POLICY)


def _encode_cohort(cohort: Cohort) -> pb.Cohort:
    return pb.Cohort(
        model=regression.encode_model(cohort.model),
        control=cohort.control,
        variables=map(regression.encode_term, cohort.variables),
        outcome_terms=map(regression.encode_term, cohort.outcome_terms),
        propensity_terms=map(regression.encode_term, cohort.propensity_terms),
    )


def _decode_cohort(message: pb.Cohort) -> Cohort:
    cohort = Cohort(
        regression.decode_model(message.model),
        message.control,
        tuple(list_factors(map(regression.decode_term, message.variables))),
        tuple(map(regression.decode_term, message.outcome_terms)),
        tuple(map(regression.decode_term, message.propensity_terms)),
    )
    validate_cohort(cohort)
    return cohort


def _encode_models(models: CohortModels) -> pb.CohortModels:
    return pb.CohortModels(
        cohort=_encode_cohort(models.cohort),
        outcome=_encode_fit(models.outcome),
        propensity=_encode_fit(models.propensity),
        imputation=regression.encode_imputation(models.imputation) if models.imputation else None,
        treated_fraction=models.treated_fraction,
        is_among_treated=models.is_among_treated,
        is_trimmed=models.is_trimmed,
    )


def _decode_models(message: pb.CohortModels, *, needs_outcome: bool) -> CohortModels:
    has_imputation = message.HasField("imputation")
    models = CohortModels(
        _decode_cohort(message.cohort),
        _decode_fit(message.outcome) if needs_outcome else ModelParameters(),
        _decode_fit(message.propensity),
        regression.decode_imputation(message.imputation) if has_imputation else None,
        message.treated_fraction,
        message.is_among_treated,
        message.is_trimmed,
    )
    validate_cohort_models(models, needs_outcome=needs_outcome)
    return models


def _encode_fit(fit: ModelParameters) -> pb.ModelParameters:
    inverse = fit.inverse_information
    return pb.ModelParameters(
        coefficients=fit.coefficients.tolist(),
        inverse_information=() if inverse is None else inverse.ravel().tolist(),
    )


def _decode_fit(message: pb.ModelParameters) -> ModelParameters:
    size, inverse = len(message.coefficients), np.array(message.inverse_information)
    check_that(len(inverse) in (0, size**2), "`inverse_information` is not a square matrix")
    check_that(np.all(np.abs(inverse) < 1e30), "`inverse_information` is out of range")
    matrix = inverse.reshape(size, size) if inverse.size else None
    return ModelParameters(np.array(message.coefficients), matrix)
