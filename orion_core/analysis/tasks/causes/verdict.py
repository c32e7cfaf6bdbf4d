"""The verdict on the best set of causes, and the limits of what the search could detect."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from orion_core.analysis.families import FamilyClient
from orion_core.analysis.inference import compute_evidence_bits, compute_pair_threshold
from orion_core.analysis.problem import SearchProblem
from orion_core.analysis.tasks.causes.fits import Causes
from orion_core.analysis.thresholds import FIRST_EDGE_BITS, NOMINAL_LEVEL
from orion_core.base.code_lengths import CHI_SQUARE_PER_BIT
from orion_core.base.text import format_count, format_list
from orion_core.results.causes import (
    CandidateCause,
    CauseSet,
    DetectableEffect,
    ScaleInvarianceTest,
    Verdict,
)

_MAX_NAMED_CANDIDATES = 5
_Z_80_PERCENT_POWER = 0.8416


def decide_verdict(
    outcome: str, best: CauseSet, undecided: Sequence[str], confounded: Sequence[str]
) -> tuple[Verdict, str]:
    """Return the verdict on the best set, and its message.

    Effects are already excluded, so any worse set omits a cause or adds a non-cause. If such a set
    passes the invariance test, the omitted cause has only masked the difference with noise.
    """
    test, latent = best.stability, ""
    if confounded:
        latent = f" It appears to share an unmeasured cause with {format_list(confounded)}."
    if not test:
        verdict = Verdict.UNTESTED
        support = (
            "Stability was not tested: that needs a continuous outcome, and at least two sites "
            "that measure it and its causes."
        )
    elif test.stable:
        verdict = Verdict.STABLE
        support = f"The residuals are stable across {format_count(test.site_count, 'site')}."
    elif confounded:
        return Verdict.UNSTABLE, (
            f"No causes of {outcome} are claimed.{latent} The best fit has "
            f"{format_list(best.causes) or 'no causes'}, and {_describe_scales(test)}."
        )
    else:
        verdict = Verdict.NOISE_DIFFERS
        support = f"Its noise or its units differ between sites: {_describe_scales(test)}."
    if not undecided:
        return verdict, f"{_describe_causes(outcome, best.causes)}{latent} {support}"
    oriented = [name for name in best.causes if name not in undecided]
    roles = "are causes or effects" if len(undecided) > 1 else "is a cause or an effect"
    return Verdict.UNDECIDED, (
        f"The data cannot tell whether {format_list(undecided)} {roles} of {outcome}. Knowledge, "
        f"such as tiers, would decide it. {_describe_causes(outcome, oriented, 'other ')}{latent} "
        f"{support}"
    )


def find_candidate_causes(
    client: FamilyClient, problem: SearchProblem, outcome: str, causes: Causes, others: Causes
) -> list[CandidateCause]:
    """Return the `others` that are associated with `outcome` given `causes`, by p-value."""
    study = client.study
    child, given = study.get_index(outcome), sorted(map(study.get_index, causes))
    tests = client.run_pooled_tests((child, (*given, study.get_index(v))) for v in others)
    p_values = []
    for (_, parents), test in tests.items():
        each = [test.signed.p_value] if test.signed else []
        each += [test.unsigned.compute_noisy_p_value(problem.noise_bits)] if test.unsigned else []
        p_values.append((len(each) * min(each), parents[-1]))  # Bonferroni, over the two tests
    return [
        CandidateCause(variable=study.variables[index], p_value=float(f"{p_value:.3g}"))
        for p_value, index in sorted(p_values)
        if p_value < NOMINAL_LEVEL
    ]


def compute_detectable_effect(
    client: FamilyClient, problem: SearchProblem, outcome: int
) -> DetectableEffect | None:
    """Return the effect of a balanced binary cause that a pooled test adds with 80% power.

    The χ² noncentrality is n R² for a continuous outcome, and n p(1 − p) (ln OR)² / 4 if binary.
    """
    threshold = compute_pair_threshold(problem.variable_count) + FIRST_EDGE_BITS
    if client.signed_tests:
        critical_z = -NormalDist().inv_cdf(2**-threshold / 2)
    else:
        null_mean = problem.is_usable[:, outcome].sum() / CHI_SQUARE_PER_BIT
        excesses = np.geomspace(1, 1e4, 400)
        evidence = compute_evidence_bits(null_mean, null_mean + excesses)
        critical_z = math.sqrt(CHI_SQUARE_PER_BIT * np.interp(threshold, evidence, excesses))
    noncentrality = (critical_z + _Z_80_PERCENT_POWER) ** 2
    row_count = problem.row_counts @ problem.observed_fraction[:, outcome]
    if problem.is_continuous[outcome]:
        r_squared = -math.expm1(-noncentrality / row_count)
        return DetectableEffect(measure="variance_share", value=float(f"{r_squared:.2g}"))
    if not problem.is_binary[outcome]:
        return None
    [rate] = client.estimate_event_rates(problem, [outcome])
    log_odds = 2 * math.sqrt(noncentrality / (row_count * rate * (1 - rate)))
    return DetectableEffect(measure="odds_ratio", value=float(f"{math.exp(min(log_odds, 20)):.2g}"))


def describe_detection_limits(
    detectable: DetectableEffect | None, candidates: Sequence[CandidateCause], test_count: int
) -> str:
    if detectable is None:
        size = "is weak"
    elif detectable.measure == "odds_ratio":
        size = f"changes the odds less than {detectable.value:g}-fold"
    else:
        size = f"explains under {100 * detectable.value:.2g}% of the residual variance"
    message = f"These data have too little power to detect a cause that {size}."
    if not candidates:
        return message
    names = [
        f"{c.variable} (p = {c.p_value:.3f})" if c.p_value >= 0.001 else f"{c.variable} (p < 0.001)"
        for c in candidates[:_MAX_NAMED_CANDIDATES]
    ]
    if unnamed_count := len(candidates) - len(names):
        names.append(f"{unnamed_count} more")
    return (
        f"{message} An uncorrected test supports {format_list(names)}, but of "
        f"{format_count(test_count, 'variable')} about {NOMINAL_LEVEL * test_count:.2g} would pass "
        "by chance. `orion effect` estimates the effect of one that you choose beforehand."
    )


def _describe_causes(outcome: str, causes: Sequence[str], qualifier: str = "") -> str:
    if not causes:
        return f"No {qualifier}direct cause of {outcome} was found."
    if len(causes) == 1:
        return f"The {qualifier}direct cause of {outcome} is {causes[0]}."
    return f"The {qualifier}direct causes of {outcome} are {format_list(causes)}."


def _describe_scales(test: ScaleInvarianceTest) -> str:
    if len(set(test.spreads.values())) < 2:
        return f"the residual scales of {test.site_count} sites are unequal"
    narrowest, *_, widest = sorted(test.spreads, key=test.spreads.__getitem__)
    ratio = test.spreads[widest] / test.spreads[narrowest]
    return f"the residuals are about {ratio:.2g} times as wide at {widest} as at {narrowest}"
