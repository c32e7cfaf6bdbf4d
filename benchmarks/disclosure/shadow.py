"""A shadow-model attack: classifiers trained on tables with known secrets (Shokri et al., 2017)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.disclosure.games import IRRELEVANT_COLUMNS, OUTCOME, Game, simulate_table
from benchmarks.disclosure.recording import Features, RecordingFederation
from benchmarks.disclosure.releases import RELEASES, Names
from benchmarks.disclosure.trials import SETTINGS, count_other_tables, run_trial
from orion_core.base.arrays import Bools, Floats
from orion_core.base.errors import InputError
from orion_core.messages.federation import Federation
from orion_core.site.tables.reader import read_table

ALL_RELEASES = "all"
MAX_LINEAR_FEATURES = 24

# The success rate for each setting and release.
Rates = dict[str, dict[str, float]]


def measure_success_rates(
    game: Game,
    table_count: int,
    releases: Sequence[str] = tuple(RELEASES),
    settings: Sequence[str] = tuple(SETTINGS),
    seed: int = 0,
) -> Rates:
    """Return the attack's accuracy on held-out tables. Secrets are balanced, so chance is 0.5."""
    rng, secrets = np.random.default_rng([seed, game.row_count]), np.arange(table_count) % 2 == 1
    frames = [simulate_table(game, False, rng) for _ in range(count_other_tables(settings))]
    others = [read_table("other", frame) for frame in frames]
    samples: dict[str, dict[str, list[Features]]] = {key: defaultdict(list) for key in settings}
    for secret in secrets.tolist():
        frame = simulate_table(game, secret, rng)
        names = tuple(name for name in frame.columns if name not in (OUTCOME, *IRRELEVANT_COLUMNS))
        observe = partial(_record_releases, releases=releases, names=names)
        trial = run_trial(read_table("first", frame), others, settings, observe, rng)
        for key, release in product(settings, releases):
            samples[key][release].append(_subtract_groups(*(g[release] for g in trial[key])))
    return {key: _attack_releases(by_release, secrets) for key, by_release in samples.items()}


def _record_releases(
    federation: Federation, releases: Sequence[str], names: Names
) -> dict[str, Features]:
    recorders = {release: RecordingFederation(federation) for release in releases}
    for release, recorder in recorders.items():
        try:
            RELEASES[release].record(recorder, names)
        except InputError:  # A refusal is informative too.
            recorder.record_value("refused", True)
    return {release: recorder.features for release, recorder in recorders.items()}


def _subtract_groups(features: Features, subgroup: Features | None = None) -> Features:
    if subgroup is None:
        return features
    shared = sorted(features.keys() & subgroup.keys())
    return features | {f"{name} subtracted": features[name] - subgroup[name] for name in shared}


def _attack_releases(samples: dict[str, list[Features]], secrets: Bools) -> dict[str, float]:
    matrices = {
        release: DictVectorizer(sparse=False).fit_transform(features)
        for release, features in samples.items()
    }
    if len(matrices) > 1:
        matrices[ALL_RELEASES] = np.hstack([*matrices.values()])
    return {release: _cross_validate(matrix, secrets) for release, matrix in matrices.items()}


def _cross_validate(features: Floats, secrets: Bools) -> float:
    """Return the accuracy of a forest, which finds rules, voting with a model that averages."""
    features = features[:, np.ptp(features, axis=0) > 0]
    if not features.size:
        return 0.5
    features = StandardScaler().fit_transform(features)
    # The jitter gives every feature a variance in every fold, so that all F statistics are defined.
    features += np.random.default_rng(0).normal(0, 1e-6, features.shape)
    forest = RandomForestClassifier(30, min_samples_leaf=3, random_state=0)
    selector = SelectKBest(k=min(MAX_LINEAR_FEATURES, features.shape[1]))
    linear = make_pipeline(selector, LogisticRegression())
    classifier = VotingClassifier([("forest", forest), ("linear", linear)], voting="soft")
    return float(cross_val_score(classifier, features, secrets, cv=4).mean().round(3))
