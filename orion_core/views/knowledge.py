"""Aids for writing background knowledge: a template file, and the most useful variables."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from orion_core.base.documents import format_flow_yaml
from orion_core.base.files import write_yaml_template
from orion_core.base.knowledge import Knowledge
from orion_core.base.text import format_count, format_list
from orion_core.results.discovery import Result

_MAX_SUGGESTED_VARIABLES = 5
_HEADER = """\
# Background knowledge, independent of the data. Pass this file with --knowledge.
# State only what is certain: the search treats every entry as a hard constraint."""
_KEY_COMMENTS = {
    "tiers": "Temporal order, earliest first, one `- [name, name]` per line. A later tier never\n"
    "# causes an earlier one. Nothing is assumed within a tier or about unlisted variables.",
    "roots": "Variables without a cause in the study, such as age or a randomised treatment:\n"
    "# one `- name` per line.",
    "required": "Edges that must be present: one `- [cause, effect]` per line.",
    "forbidden": "Edges that must be absent: one `- [cause, effect]` per line.",
}


def write_knowledge_file(path: Path, variables: Sequence[str], knowledge: Knowledge) -> None:
    """Write a template that encodes exactly `knowledge` and lists other variables in comments."""
    lines = [_HEADER]
    for key, comment in _KEY_COMMENTS.items():
        lines.append(f"\n# {comment}\n{key}:")
        lines += [f"  - {format_flow_yaml(entry)}" for entry in getattr(knowledge, key)]
    assigned = set(knowledge.roots).union(*knowledge.tiers)
    if unassigned := [name for name in variables if name not in assigned]:
        lines.append("\n# Unassigned variables. Copy each name exactly as it is written here.")
        lines += [f"#   {format_flow_yaml(name)}" for name in unassigned]
    write_yaml_template(path, "\n".join([*lines, ""]))


def suggest_knowledge(result: Result) -> str:
    """Return a hint on the temporal order that would orient most undecided edges, or ""."""
    edges = [edge.variables for edge in result.edges if not edge.decided]
    if not edges:
        return ""
    cover = _find_vertex_cover(edges)
    if max(cover.values()) == 1:
        hint = "The temporal order of two adjacent variables would orient their edge."
    else:
        names = format_list([f"{name} ({count})" for name, count in cover.items()])
        hint = (
            f"The temporal order of {names} relative to {'its' if len(cover) == 1 else 'their'} "
            f"neighbours would orient {sum(cover.values())} of the {len(edges):,} undecided edges."
        )
    tiers = [set(tier) for tier in result.settings.knowledge.tiers]
    if count := sum(any(tier.issuperset(edge) for tier in tiers) for edge in edges):
        subject = f"{format_count(count, 'edge')} {'is' if count == 1 else 'are'}"
        hint += f" {subject} within a tier: split the tier, or forbid the impossible direction."
    return hint


def _find_vertex_cover(edges: list[tuple[str, str]]) -> dict[str, int]:
    """Greedily cover more than half of `edges`. Return the number that each variable adds."""
    half_count, cover = len(edges) / 2, dict[str, int]()
    while edges and len(edges) >= half_count and len(cover) < _MAX_SUGGESTED_VARIABLES:
        name, count = Counter(sorted(end for edge in edges for end in edge)).most_common(1)[0]
        cover[name] = count
        edges = [edge for edge in edges if name not in edge]
    return cover
