"""Codecs for pooled regressions. Every decoded model has passed `validate_model`."""

import numpy as np

from orion_core.messages.design import (
    UNBOUNDED,
    LevelTerm,
    MainTerm,
    NumericTerm,
    ProductTerm,
    Term,
)
from orion_core.messages.model_support import MAX_SUPPORT_MODELS, ModelSupport
from orion_core.messages.model_validation import validate_fitted_model, validate_model
from orion_core.messages.regression import FittedModel, Imputation, Intercept, Model, ModelFamily
from orion_core.messages.regression_sums import DerivativesRequest
from orion_protos.codecs.base import RequestCodec, check_range, check_that
from orion_protos.v1 import regression_pb2 as pb

_SCALAR_FIELDS = "time", "entry", "person_time", "is_robust", "cluster", "is_sampled"
_NAME_FIELDS = "required", "filled", "measured"


class DerivativesCodec(RequestCodec[DerivativesRequest]):
    request_type = DerivativesRequest

    def encode_request(self, request: DerivativesRequest, part: slice) -> pb.FittedModel:
        return encode_fitted_model(FittedModel(request.model, tuple(request.coefficients.tolist())))

    def decode_request(self, message: pb.FittedModel) -> DerivativesRequest:
        fitted = decode_fitted_model(message)
        return DerivativesRequest(fitted.model, np.array(fitted.coefficients))


class ModelSupportCodec(RequestCodec[ModelSupport]):
    request_type = ModelSupport

    def encode_request(self, request: ModelSupport, part: slice) -> pb.ModelSupport:
        return pb.ModelSupport(models=map(encode_model, request.models))

    def decode_request(self, message: pb.ModelSupport) -> ModelSupport:
        check_range("the model count", len(message.models), 1, MAX_SUPPORT_MODELS)
        return ModelSupport(tuple(map(decode_model, message.models)))


def encode_term(term: Term) -> pb.Term:
    factors = (term.left, term.right) if isinstance(term, ProductTerm) else (term,)
    return pb.Term(factors=map(_encode_factor, factors))


def decode_term(message: pb.Term) -> Term:
    """Decode a term without validating it."""
    check_range("the factor count", len(message.factors), 1, 2)
    factors = list(map(_decode_factor, message.factors))
    return ProductTerm(*factors) if len(factors) == 2 else factors[0]


def _encode_factor(term: MainTerm) -> pb.MainTerm:
    if isinstance(term, LevelTerm):
        return pb.MainTerm(level=_encode_levels(term))
    numeric = pb.NumericTerm(
        column=term.column,
        centre=term.centre,
        scale=term.scale,
        knots=term.knots,
        bounds=() if term.bounds == UNBOUNDED else term.bounds,
        log_offset=term.log_offset,
    )
    return pb.MainTerm(numeric=numeric)


def _decode_factor(message: pb.MainTerm) -> MainTerm:
    if message.HasField("level"):
        return _decode_levels(message.level)
    term = message.numeric
    check_that(len(term.bounds) in (0, 2), "`bounds` must have 0 or 2 entries")
    low, high = term.bounds or UNBOUNDED
    log_offset = term.log_offset if term.HasField("log_offset") else None
    knots = tuple(term.knots)
    return NumericTerm(term.column, term.centre, term.scale, knots, (low, high), log_offset)


def _encode_levels(term: LevelTerm) -> pb.LevelTerm:
    return pb.LevelTerm(column=term.column, levels=term.levels)


def _decode_levels(message: pb.LevelTerm) -> LevelTerm:
    return LevelTerm(message.column, tuple(message.levels))


def encode_model(model: Model) -> pb.RegressionModel:
    return pb.RegressionModel(
        family=pb.RegressionModel.Family.Value(model.family.name),
        outcome=_encode_factor(model.outcome),
        terms=map(encode_term, model.terms),
        subset=map(_encode_levels, model.subset),
        intercept=pb.RegressionModel.Intercept.Value(model.intercept.name),
        imputation=encode_imputation(model.imputation) if model.imputation else None,
        **{name: getattr(model, name) for name in _SCALAR_FIELDS + _NAME_FIELDS},
    )


def decode_model(message: pb.RegressionModel) -> Model:
    fields = {name: getattr(message, name) for name in _SCALAR_FIELDS}
    fields |= {name: tuple(getattr(message, name)) for name in _NAME_FIELDS}
    has_imputation = message.HasField("imputation")
    model = Model(
        family=ModelFamily(message.family),
        outcome=_decode_factor(message.outcome),
        terms=tuple(map(decode_term, message.terms)),
        subset=tuple(map(_decode_levels, message.subset)),
        intercept=Intercept(message.intercept),
        imputation=decode_imputation(message.imputation) if has_imputation else None,
        **fields,
    )
    validate_model(model)
    return model


def encode_fitted_model(fitted: FittedModel) -> pb.FittedModel:
    model, std = encode_model(fitted.model), fitted.residual_std
    return pb.FittedModel(model=model, coefficients=fitted.coefficients, residual_std=std)


def decode_fitted_model(message: pb.FittedModel) -> FittedModel:
    model = decode_model(message.model)
    fitted = FittedModel(model, tuple(message.coefficients), message.residual_std)
    validate_fitted_model(fitted)
    return fitted


def encode_imputation(imputation: Imputation) -> pb.Imputation:
    conditionals = map(encode_fitted_model, imputation.conditionals)
    return pb.Imputation(index=imputation.index, conditionals=conditionals)


def decode_imputation(message: pb.Imputation) -> Imputation:
    return Imputation(message.index, tuple(map(decode_fitted_model, message.conditionals)))
