"""A graph result as one self-contained HTML file that makes no network requests."""

import base64
import hashlib
import json
import re
from pathlib import Path

import jinja2

from orion_core.results.discovery import Result
from orion_core.views.browser.graph import build_graph_view
from orion_core.views.cohort import describe_rows
from orion_core.views.graph_methods import describe_methods

STATIC_DIRECTORY = Path(__file__).with_name("static")
DEFAULT_TITLE = "Causal discovery report"
_ENTRY_SCRIPT = """import { renderResult } from "orion/graph-result.js";
const view = JSON.parse(document.getElementById("view").textContent);
renderResult(document.getElementById("result"), view);"""


def render_report(result: Result, title: str = DEFAULT_TITLE) -> str:
    """Return the interactive report, which shows the text summary if scripts cannot run."""
    style = _read_static_file("base.css") + _read_static_file("result.css")
    import_map = _build_import_map()
    script_hashes = " ".join(map(compute_csp_hash, (import_map, _ENTRY_SCRIPT)))
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        title=title,
        summary=result.summary(full=True),
        methods=[*describe_rows(result), *describe_methods(result)],
        view=build_graph_view(result),
        licences=_read_static_file("vendor/NOTICE"),
        style=style,
        import_map=import_map,
        entry_script=_ENTRY_SCRIPT,
        policy="default-src 'none'; base-uri 'none'; form-action 'none'; "
        f"style-src {compute_csp_hash(style)}; script-src {script_hashes} data: 'wasm-unsafe-eval'",
    )


def _build_import_map() -> str:
    """Return an import map of the scripts as data URLs, which cannot have relative imports."""
    imports = {}
    for path in sorted(STATIC_DIRECTORY.rglob("*.js")):
        name = path.relative_to(STATIC_DIRECTORY).as_posix()
        source = re.sub(r'\b(from|import) "\./', r'\1 "orion/', _read_static_file(name))
        encoded = base64.b64encode(source.encode()).decode()
        imports[f"orion/{name}"] = f"data:text/javascript;base64,{encoded}"
    return json.dumps({"imports": imports})


def _read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text("utf-8")


def compute_csp_hash(inline: str) -> str:
    """Return the Content Security Policy source that allows the script or style `inline`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
