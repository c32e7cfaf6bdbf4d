"""Loading of the compiled kernels ahead of the first request."""

from functools import cache

import numpy as np

from orion_core.messages.score import pack_parents
from orion_core.site.counts.batch import fit_tables
from orion_core.site.counts.patterns import BitmapIndex
from orion_core.site.mars.basis import FactorDictionary
from orion_core.site.mars.fit import ADDITIVE, fit_families
from orion_core.site.scoring.logistic import LogisticFitter


@cache
def warm_up_kernels(discrete: bool = False) -> None:
    """Load or compile the MARS kernel, and with `discrete` the logistic and count kernels too."""
    values, parents = np.array([[0.0, 1.0]]), pack_parents([()])
    basis = FactorDictionary([[np.empty(0)]]).build_basis(values)
    fits = fit_families(basis, np.zeros(1, int), parents, ADDITIVE, keep_terms=True)
    if discrete:
        fitter = LogisticFitter(basis, np.arange(2), values)
        fitter.fit_families(fits.terms[None], fits.fixed_count[None])
        index = BitmapIndex.from_levels({0: np.arange(2)}, [2], 2)
        fit_tables(index, np.zeros(1, np.int32), parents, is_test=False)
