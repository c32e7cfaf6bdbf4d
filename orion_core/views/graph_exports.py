"""Export of a graph to the formats of other tools. Each format escapes the variable names.

Those tools treat every directed edge as identified, so an undecided edge is written in both
directions. Every DAG that the result allows is then a subgraph of the export, and a d-separation
in the export holds in all of them.
"""

import io
import re
from collections.abc import Callable, Iterable
from typing import Any

lazy import networkx as nx
lazy import polars as pl

from orion_core.base.text import escape_controls
from orion_core.results.discovery import Result
from orion_core.results.graph import ConfoundedPair, Edge, EdgeState
from orion_core.views.graph_strengths import SIGN_SYMBOLS
from orion_core.views.tables import encode_csv

_SYMMETRIC_FIELDS = {"sign", "gain_bits", "decided", "stability"}
# DAGitty's two keywords, and the properties of the JavaScript object in which it looks up names.
_DAGITTY_RESERVED = re.compile(
    "graph|node|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|toLocaleString"
    "|toString|valueOf|__proto__|__(define|lookup)[GS]etter__"
)


def _select_graph(
    result: Result, site: str | None, keep_latent: bool = True
) -> tuple[list[Edge], list[ConfoundedPair], list[str]]:
    """Return the edges, pairs and latent variables at `site`. Constant variables get no edges.

    Other unassessed edges are kept: an unmeasured variable may still confound, and too few events
    are no evidence against an edge. Without `keep_latent`, unmeasured variables get no edges.
    """
    edges = result.select_edges(site, EdgeState.PRESENT, EdgeState.UNASSESSED)
    if site is None:
        return edges, result.confounded, []
    local = result.sites[site]
    dropped = set(local.constant if keep_latent else local.constant + local.not_measured)
    edges = [edge for edge in edges if dropped.isdisjoint(edge.variables)]
    pairs = [pair for pair in result.confounded if dropped.isdisjoint(pair.variables)]
    return edges, pairs, local.not_measured if keep_latent else []


def _get_attributes(edge: Edge) -> dict[str, Any]:
    """Return the evidence for `edge` as scalars, which every graph format supports."""
    fields = edge.model_dump(
        mode="json", exclude={"cause", "effect", "strength"}, exclude_none=True
    )
    return fields | {"decided_by": " ".join(edge.decided_by)} | _flatten_strength(edge)


def _flatten_strength(edge: Edge) -> dict[str, Any]:
    fields = edge.strength.model_dump(exclude_none=True) if edge.strength else {}
    return {
        f"strength_{name}": escape_controls(value) if isinstance(value, str) else value
        for name, value in fields.items()
    }


def to_networkx(result: Result, site: str | None, *, best_guess: bool = False) -> nx.DiGraph[str]:
    edges, pairs, latent = _select_graph(result, site, keep_latent=not best_guess)
    graph: nx.DiGraph[str] = nx.DiGraph() if site is None else nx.DiGraph(name=site)
    graph.add_nodes_from(result.variables)
    graph.add_nodes_from(latent, observed="no")
    for edge in edges:
        graph.add_edge(edge.cause, edge.effect, **_get_attributes(edge))
        if not (edge.decided or best_guess):
            fields = edge.model_dump(mode="json", include=_SYMMETRIC_FIELDS, exclude_none=True)
            graph.add_edge(edge.effect, edge.cause, **fields)
    for pair in [] if best_guess else pairs:
        confounder = _make_unique(" ↔ ".join(pair.variables), graph.has_node)
        graph.add_node(confounder, observed="no", evidence_bits=pair.evidence_bits)
        graph.add_edges_from((confounder, name) for name in pair.variables)
    return graph


def build_edge_table(result: Result, site: str | None) -> pl.DataFrame:
    schema: dict[str, Any] = {
        **dict.fromkeys(("cause", "effect", "link"), pl.String),
        **dict.fromkeys(("gain_bits", "direction_bits"), pl.Float64),
        "decided": pl.Boolean,
        "decided_by": pl.List(pl.String),
        "directed_by_knowledge": pl.Boolean,
        **dict.fromkeys(("stability", "direction_stability", "evidence_bits"), pl.Float64),
        **dict.fromkeys(("lost_at", "absent_at"), pl.List(pl.String)),
        **dict.fromkeys(("sign", "strength_measure"), pl.String),
        **{f"strength_{name}": pl.Float64 for name in ("per", "estimate", "low", "high")},
        **{f"strength_{name}": pl.String for name in ("label", "reference", "level")},
        "strength_rows": pl.Int64,
    }
    edges, pairs, _ = _select_graph(result, site, keep_latent=False)
    states = {name: result.get_edge_states(name) for name in result.sites}
    rows = [
        dict(zip(("cause", "effect"), edge.variables, strict=True))
        | {"decided": False, "decided_by": []}
        | edge.model_dump(mode="json")
        | (_flatten_strength(edge) if isinstance(edge, Edge) else {})
        | {
            "link": "↔" if isinstance(edge, ConfoundedPair) else "→" if edge.decided else "—",
            "lost_at": [name for name in states if states[name][edge] is EdgeState.REMOVED],
            "absent_at": [name for name in states if states[name][edge] is EdgeState.ABSENT],
        }
        for edge in edges + pairs
    ]
    return pl.DataFrame(rows, schema=schema)


def to_csv(result: Result, site: str | None = None) -> bytes:
    return encode_csv(build_edge_table(result, site))


def to_graphml(result: Result, site: str | None = None) -> bytes:
    graph = to_networkx(result, site)
    graph = nx.relabel_nodes(graph, _assign_node_ids(graph, is_reserved=lambda _: False))
    if site is not None:
        graph.name = escape_controls(site)
    writer: Any = nx.GraphMLWriter(graph, named_key_ids=True)
    # NetworkX writes "True", but the GraphML schema allows only "true".
    boolean_keys = {key.get("id") for key in writer.xml.iterfind("key[@attr.type='boolean']")}
    for data in writer.xml.iter("data"):
        if data.get("key") in boolean_keys:
            data.text = data.text.lower()
    buffer = io.BytesIO()
    writer.dump(buffer)
    return buffer.getvalue()


def to_dot(result: Result, site: str | None = None) -> str:
    """Return DOT source. Undirected edges get an invisible reverse, for tools that ignore `dir`."""
    # Graphviz reserves names that start with %.
    identifiers = _assign_node_ids(result.variables, lambda name: name.startswith("%"))
    nodes = {name: _quote_dot(identifier) for name, identifier in identifiers.items()}
    edges, pairs, latent = _select_graph(result, site)
    lines = ["digraph orion {", "  node [shape=box, style=rounded];"]
    if site is not None:
        lines.append(f"  graph [label={_quote_dot_label(site)}, labelloc=t];")
    for name, node in nodes.items():
        needs_label = identifiers[name] != name or "&" in name
        lines.append(f"  {node}{f' [label={_quote_dot_label(name)}]' if needs_label else ''};")
    lines += [f'  {nodes[name]} [observed="no", style="rounded,dashed"];' for name in latent]

    def add_edge(source: str, target: str, evidence: dict[str, Any], *style: str) -> None:
        attributes = [
            f"{key}={_quote_dot(_format_scalar(value))}" for key, value in evidence.items()
        ]
        lines.append(f"  {nodes[source]} -> {nodes[target]} [{', '.join([*attributes, *style])}];")
        if style:
            lines.append(f"  {nodes[target]} -> {nodes[source]} [style=invis, constraint=false];")

    for edge in edges:
        style = () if edge.decided else ("dir=none", "style=dashed")
        label = {"label": SIGN_SYMBOLS[edge.sign]} if edge.sign else {}
        add_edge(*edge.variables, _get_attributes(edge) | label, *style)
    for pair in pairs:
        evidence = {"confounded": True, "evidence_bits": pair.evidence_bits}
        add_edge(*pair.variables, evidence, "dir=both", "style=dotted", "constraint=false")
    return "\n".join([*lines, "}\n"])


def to_dagitty(result: Result, site: str | None = None) -> str:
    """Return DAGitty code. Its `--` is avoided, since DAGitty assumes it forms no v-structure."""
    identifiers = _assign_node_ids(result.variables, _DAGITTY_RESERVED.fullmatch)
    nodes = {name: _quote_dagitty(identifier) for name, identifier in identifiers.items()}
    lines = [
        f'{node} [label="{name}"]' if _DAGITTY_RESERVED.fullmatch(name) else node
        for name, node in nodes.items()
    ]
    edges, pairs, latent = _select_graph(result, site)
    lines += [f"{nodes[name]} [latent]" for name in latent]
    for edge in edges:
        cause, effect = nodes[edge.cause], nodes[edge.effect]
        sizes = ({"sign": edge.sign} if edge.sign else {}) | _flatten_strength(edge)
        options = ", ".join(f"{key}={_quote_dagitty(str(value))}" for key, value in sizes.items())
        line = f"{cause} -> {effect} [{options}]" if options else f"{cause} -> {effect}"
        lines.append(line if edge.decided else f"{line}; {effect} -> {cause}")
    lines += [" <-> ".join(nodes[name] for name in pair.variables) for pair in pairs]
    return "\n".join(["dag {", *lines, "}\n"])


def _format_scalar(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _quote_text(text: str) -> str:
    return '"' + text.replace('"', '\\"') + '"'


def _quote_dot(text: str) -> str:
    return _quote_text(text.replace("\\", "\\\\"))


def _quote_dot_label(text: str) -> str:
    # Graphviz decodes HTML entities in labels.
    return _quote_dot(escape_controls(text).replace("&", "&amp;"))


def _quote_dagitty(text: str) -> str:
    # DAGitty cannot escape a backslash. A line continuation separates a final one from the quote.
    return _quote_text(text + ("\\\n" if text.endswith("\\") else ""))


def _assign_node_ids(names: Iterable[str], is_reserved: Callable[[str], object]) -> dict[str, str]:
    """Map each name to a distinct printable identifier, which is the name itself if possible."""
    identifiers = {name: name for name in names}
    used = set(identifiers)
    for name in identifiers:
        escaped = escape_controls(name)
        if is_reserved(name) or escaped != name:
            identifiers[name] = _make_unique(escaped, lambda n: n in used or is_reserved(n))
            used.add(identifiers[name])
    return identifiers


def _make_unique(name: str, is_used: Callable[[str], object]) -> str:
    while is_used(name):
        name = f"_{name}"
    return name
