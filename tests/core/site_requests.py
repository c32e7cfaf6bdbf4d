"""Helpers that call a LocalSite's kernels, or compute its share as the only site of a group."""

from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from orion_core.messages.aggregation import SiteGroup
from orion_core.messages.independence import IndependenceRequest
from orion_core.messages.score import Scorer, find_column_indices, split_last_parent
from orion_core.site.families.batch import LocalFamilies
from orion_core.site.local import LocalSite
from orion_core.site.tables.reader import read_table
from tests.core.samples import build_score_request


class ScoresInBits(NamedTuple):
    model: np.ndarray
    residual: np.ndarray
    poolable: np.ndarray
    active_mask: np.ndarray

    @property
    def total(self):
        return self.model + self.residual


def create_site(columns):
    return LocalSite(read_table("site", pl.DataFrame(columns, nan_to_null=True)))


def build_independence_request(columns, families):
    """Build a request from (child, parents) pairs of column names. Each last parent is tested."""
    request = build_score_request(Scorer.REFINED, columns, families)
    return IndependenceRequest(request.columns, request.children, request.parents)


def compute_share(site, request):
    """Return the share of `site` alone, with shape (entries, fields)."""
    return request.decode_total(site.compute_share(request, SiteGroup((site.membership,))))


def resolve_families(site, request):
    """Return the children and parents of `request` as column indices of the site's table."""
    indices = find_column_indices(request.columns, list(site.table.column_indices))
    return LocalFamilies(indices[request.children], indices[request.parents])


def score_families(columns, families, scorer=Scorer.REFINED):
    """Score (child, parents) pairs of column names at a new site that holds `columns`."""
    site, request = create_site(columns), build_score_request(scorer, columns, families)
    scores = site.kernels.score_families(scorer, resolve_families(site, request))
    names = "model_bits", "residual_bits", "poolable_bits", "active_mask"
    return ScoresInBits(*(scores[name] for name in names))


def run_independence_tests(columns, families):
    """Return each test's log-likelihood ratio and null mean, in bits."""
    site = create_site(columns)
    request = build_independence_request(site.table.column_indices, families)
    children, parents = resolve_families(site, request)
    given, tested = split_last_parent(parents)
    excess, null_mean = site.kernels.test_independence(LocalFamilies(children, given), tested)
    return np.array([excess + null_mean, null_mean])


def compute_logistic_bits(design, labels):
    """Return −log₂ of the maximum likelihood of scikit-learn's logistic regression."""
    model = LogisticRegression(alpha=1e-9, tol=1e-8, max_iter=1000).fit(design, labels)
    return log_loss(labels, model.predict_proba(design), normalize=False) / np.log(2)
