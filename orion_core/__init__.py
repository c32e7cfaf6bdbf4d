"""Causal discovery from the tables of multiple sites, by minimum description length."""

# Each name loads on first use, which keeps `orion --help` fast.
lazy from orion_core.api import build_codebook, discover, estimate_effect, find_causes, warm_up
lazy from orion_core.base.declarations import Declarations
lazy from orion_core.base.errors import InputError, OrionError
lazy from orion_core.base.knowledge import Knowledge
lazy from orion_core.base.settings import CausesSettings, EffectSettings, Settings
lazy from orion_core.base.study import StudyDefinition
lazy from orion_core.results.causes import CausesResult
lazy from orion_core.results.codebook import CodebookResult
lazy from orion_core.results.discovery import Result
lazy from orion_core.results.effect import EffectResult
lazy from orion_core.results.loading import load_result
lazy from orion_core.results.model import OutcomeModel
lazy from orion_core.site.tables.sources.database import SqlSource

__all__ = [
    "CausesResult",
    "CausesSettings",
    "CodebookResult",
    "Declarations",
    "EffectResult",
    "EffectSettings",
    "InputError",
    "Knowledge",
    "OrionError",
    "OutcomeModel",
    "Result",
    "Settings",
    "SqlSource",
    "StudyDefinition",
    "build_codebook",
    "discover",
    "estimate_effect",
    "find_causes",
    "load_result",
    "warm_up",
]
