"""The declarations by which the reader treats the columns that a study has produced."""

from dataclasses import replace

from orion_core.base.declarations import ColumnRule, ColumnType, SiteDeclarations
from orion_core.base.names import fold_name
from orion_core.base.study import StudyDefinition
from orion_core.site.tables.cell_text import is_missing_marker
from orion_core.site.tables.harmonisation.plan import ColumnPlan
from orion_core.site.tables.sources.raw import RawTable


class ResolvedDeclarations(SiteDeclarations):
    """Declarations whose column rules are already decided, by study name."""

    rules: dict[str, ColumnRule]

    def get_column_rule(self, source_name: str) -> ColumnRule:
        return self.rules.get(source_name, ColumnRule())


def build_column_rule(
    name: str, raw: RawTable, study: StudyDefinition, declared: SiteDeclarations, plan: ColumnPlan
) -> ColumnRule:
    """Return the rule by which the reader treats column `name` after the study's steps."""
    key = fold_name(name)
    converter, variable = plan.converters.get(key), study.get_variable(name)
    rule = declared.get_column_rule(name)
    if key not in plan.derivations and not (converter and converter.recode):
        rule = raw.implied_rules[name]
    if converter or key in plan.derivations:
        rule = replace(rule, missing=())  # They were applied to the source's cells.
    if key in plan.derivations or (variable and (variable.levels or variable.range)):
        rule = replace(rule, infers_sentinels=False, is_verbatim=True)
    if variable and (column_type := variable.effective_type):
        # The reader keeps a level such as "unknown" only if the levels are listed.
        is_listed = column_type is ColumnType.ORDINAL or any(
            map(is_missing_marker, variable.levels)
        )
        levels = (variable.levels or rule.ordinal_levels) if is_listed else ()
        rule = replace(rule, type=column_type, ordinal_levels=levels)
    return rule
