"""The statistical constants of the analysis, each with its derivation or ablation.

Evidence is measured in bits: a test with b bits has a p-value of at most 2 ** -b.
"""

from typing import Final

from orion_core.messages import residuals

# Significance and misspecification. `inference` holds the rules that apply them.

# A test is significant at p < 2 ** -7, about 0.008, before the correction for multiplicity.
SIGNIFICANCE_BITS: Final = 7.0
# A test accepts independence below this evidence. With SIGNIFICANCE_BITS, 40 linear studies lose 15
# of 592 correct orientations, and false targets in 540 other simulated studies rise from 27 to 31.
INDEPENDENCE_BITS: Final = 4.0
# No fit is exact, so this fraction of a score gain is attributed to misspecification.
MISSPECIFICATION_TOLERANCE: Final = 0.02
# The tolerated SD of the log residual scale between sites, which the sites apply to their weights.
SCALE_TOLERANCE: Final = residuals.SCALE_TOLERANCE

# Structure search.

# A column observed less than this, relative to the best site, blocks no path and is unmeasured.
MIN_RELATIVE_OBSERVED_FRACTION: Final = 0.2
# A smaller nonlinearity gain counts as 0. This is four SDs of its noise under disclosure control.
MIN_NONLINEARITY_BITS: Final = 8.0
# Lower bound of the structure prior per edge, which keeps false edges rare among few variables.
MIN_STRUCTURE_PRIOR_BITS: Final = 5.0
# Penalty per parent, as a fraction of the geometric mean of the nonlinearity gain and total gain.
# With MISSPECIFICATION_TOLERANCE, the light tunnel data loses 6 of 15 correct orientations.
MISSPECIFICATION_PENALTY_RATE: Final = 0.005
# A parent is a proxy if it has under this fraction of its expected gain at the complete sites.
MAX_PROXY_GAIN_FRACTION: Final = 0.1
# A test must confirm an edge of the search whose gain is below this many times its penalty.
CONFIRMATION_PENALTY_RATIO: Final = 2.0
# A test adds a first edge at this much above the Bonferroni threshold, so 1 in 500 studies without
# edges gets one. Each doubling of the weak edges then lowers the threshold by WEAK_EDGE_BITS: one
# bit as in Benjamini and Hochberg (1995), and one that doubles the accepted false discovery rate.
FIRST_EDGE_BITS: Final = 2.0
WEAK_EDGE_BITS: Final = 2.0
# The test in the reverse direction needs this fraction of the threshold. With 1, the `hepar2`
# network has 48 skeleton errors instead of 43.
MIN_REVERSE_EVIDENCE_FRACTION: Final = 0.5
# A fit on half the rows has this fraction of the model code length. Fitted to real subsamples.
RESAMPLE_MODEL_FRACTION: Final = 0.8
# The fraction of resampling variance that favours one direction of an edge. Fitted likewise.
RESAMPLE_DIRECTED_VARIANCE: Final = 0.05

# Orientation.

# A direct and an indirect effect that cancel can mimic a collider up to this strength.
MIN_COLLIDER_BITS_PER_ROW: Final = 0.002
# A cell with under this fraction of its expected count is almost empty: a structural zero, with a
# few recording errors. Between balanced variables, that takes an odds ratio of 360.
MAX_EMPTY_CELL_RATIO: Final = 0.1
# A cause with this fraction of its rows at a floor or ceiling gets no additive noise test. Clipped
# linear effects are misoriented from 13% at one end or 7% at both, and not at 10% or 4%.
MIN_CLIPPED_FRACTION: Final = 0.1
# About two SDs of the per-row difference in code length between the two directions of an edge.
ORIENTATION_NOISE_BITS: Final = 0.75
# The orientation margin is at least SIGNIFICANCE_BITS, plus this for each site's choice of terms.
MARGIN_BITS_PER_SITE: Final = 5.0
# This gain leaves 1/8 of the SD, which may be spline error. Without the limit 57 of 296 simulated
# low-noise curves are misoriented, and with it 8 of 130.
MAX_REVERSE_GAIN_PER_ROW: Final = 3.0
# The z-score at which residual dependence counts against an edge. With SIGNIFICANCE_BITS, wrong
# orientations in 557 simulated studies rise from 50 to 65.
RESIDUAL_DEPENDENCE_Z: Final = 1.5
# Required ratio of an edge's strength to the residual dependence around it. Tuned on simulated and
# real data: with 20 in triangles, 5% of orientations are wrong under confounding, against 3.7%.
MIN_ROBUSTNESS_RATIO: Final = 8.0
MIN_TRIANGLE_ROBUSTNESS_RATIO: Final = 30.0
# The weight of the score gain in that strength. It is low, as confounding also gives large gains.
ROBUSTNESS_GAIN_WEIGHT: Final = 0.25
# A residual must beat the variable itself by this fraction. With MISSPECIFICATION_TOLERANCE, false
# confounded pairs in 540 studies rise from 18 to 22, and the breast data loses a known cause.
RESIDUAL_ADVANTAGE_TOLERANCE: Final = 0.05
# With two sites, residual scales agree by coincidence too often for an invariance test.
MIN_INVARIANCE_SITES: Final = 3
# Residual scales count as equal below this evidence, about p > 0.05. With SIGNIFICANCE_BITS, the
# same studies lose 68 of 5,809 correct orientations.
EQUAL_SCALE_BITS: Final = 2.0
# An edge that one site lacks is oriented if its gain exceeds the orientation margin by this ratio,
# and its orientation score is within it. In 60 simulated studies that adds 93 right targets and 3
# wrong ones. Without the two conditions it adds 120 and 20.
REMOVAL_MARGIN_RATIO: Final = 3.0

# Removed edges and rare events.

# Lower bound of the prior log odds against a removal, which are log2 of the edge count. With
# SIGNIFICANCE_BITS, 40 studies with 80 rows a site lose 132 of 172 detected targets.
MIN_REMOVAL_ODDS_BITS: Final = 3.5
# The relative SD of an edge's strength between sites, and the fraction that a removal leaves.
EDGE_STRENGTH_VARIATION: Final = 0.25
REMOVED_EDGE_STRENGTH: Final = 0.1
# An edge with this gain at a site, and this fraction of its family's gain, is surely present.
STRONG_EDGE_BITS: Final = 50.0
STRONG_EDGE_FRACTION: Final = 0.25
# With this many events expected, observing none is unlikely even at a quarter of the rate.
MIN_EXPECTED_EVENTS: Final = 20
# A site with a few events must expect this many before the variable counts as constant there.
MIN_EXPECTED_EVENTS_IF_OBSERVED: Final = 200

# Mechanism shifts. Distances between parent distributions are in standard deviations (SDs).

# At any sample size, a level or curve has a standard error of SCALE_TOLERANCE SDs, and the log
# noise has this one. With SCALE_TOLERANCE for both, false targets and shifts on Sachs rise from 48
# to 50, and shifts at non-targets in 40 simulated studies from 333 to 412, with no target gained.
NOISE_SHIFT_TOLERANCE: Final = 0.045
# Further standard errors per distance and squared distance, since no spline fits exactly.
ERROR_PER_DISTANCE: Final = 0.04
ERROR_PER_SQUARED_DISTANCE: Final = 0.02
# Spline error largely averages out of a level, but not out of a slope or the noise.
LOCAL_ERROR_PER_DISTANCE: Final = 0.1
# Beyond this distance, a site overlaps the others too little for a comparison.
MAX_COMPARABLE_DISTANCE: Final = 4.0
# A pooled curve is flat at a site if its variance there is under this fraction of the others'.
MAX_FLAT_VARIANCE_RATIO: Final = 0.1

# Causes of one outcome.

# Prior log odds against a cause, on top of the bits that identify it among the candidates. The
# graph has already screened them: with SIGNIFICANCE_BITS, 160 simulated studies miss 25 causes
# instead of 18, and have 0 false causes instead of 1.
CAUSE_BITS: Final = 4.0
# The penalty for each length scale that a site fits, which gains about this much under the null.
LENGTH_SCALE_BITS: Final = 1.0
# The fraction of a set's gain that a non-cause can add by absorbing misspecification. With
# MISSPECIFICATION_TOLERANCE, the same studies miss 28 causes instead of 18.
CAUSE_TOLERANCE: Final = 0.003
# A parent with both of these gains in the graph is retained without a Gaussian process test.
STRONG_CAUSE_BITS: Final = 100
STRONG_CAUSE_BITS_PER_ROW: Final = 0.05
# Sites disagree if separate curves reduce the residual variance by this fraction.
MIN_DISAGREEMENT_FRACTION: Final = 0.15

# Effects.

# The conventional level of a single reported test.
NOMINAL_LEVEL: Final = 0.05
# A confounder that fails this level on both sides biases an estimate by less than its error.
SCREENING_LEVEL: Final = 0.01
# The customary limit on a standardised mean difference (Austin, 2009).
MAX_STANDARDISED_DIFFERENCE: Final = 0.1
# If the covariates leave less of the treatment's variance unexplained, no patients are comparable.
MIN_OVERLAP: Final = 0.05
# Above this fraction of extreme propensity scores, an effect in everyone is an extrapolation.
MAX_EXTREME_FRACTION: Final = 0.1
# Below this risk, an odds or hazard ratio approximates the risk ratio (VanderWeele and Ding, 2017).
MAX_RARE_OUTCOME_RISK: Final = 0.15
