"""The score test of proportional hazards (Grambsch and Therneau, 1994), without approximation."""

from orion_core.analysis.inference import ChiSquareTest
from orion_core.analysis.regression.fit import PooledFit
from orion_core.analysis.regression.rounds import Rounds, fetch_total
from orion_core.messages.aggregation import decode_fixed_point
from orion_core.messages.survival import HazardTrendRequest


def run_proportional_hazards_test(fit: PooledFit) -> Rounds[ChiSquareTest | None]:
    """Test that a Cox fit's first coefficient is constant in time, in one round trip.

    The result is None if the events are at too few times.
    """
    total = decode_fixed_point((yield from fetch_total(HazardTrendRequest(fit.to_fitted_model()))))
    scores, (information, cross, squares) = total[:2], total[2:].reshape(3, -1)
    if information[0] <= 0:
        return None
    mean_time = cross[0] / information[0]
    residual = cross - mean_time * information
    variance = squares[0] - mean_time * cross[0] - residual @ fit.inverse_information @ residual
    if variance < 1e-4 * squares[0] + 1e-6:
        return None
    return ChiSquareTest(float((scores[1] - mean_time * scores[0]) ** 2 / variance), 1)
