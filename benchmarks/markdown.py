"""Formatting of Markdown tables, and replacement of a document's generated sections."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, or an empty string if there are no `rows`."""
    body = [map(format_cell, row) for row in rows]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def replace_section(document: str, name: str, text: str) -> str:
    """Return `document` with `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    section = f"{opening}\n\n{text}\n\n{closing}"
    document, count = re.subn(f"{opening}.*?{closing}", lambda _: section, document, flags=re.S)
    if count != 1:
        raise ValueError(f"Expected one section from {opening} to {closing}, found {count}.")
    return document
