"""Routes for the web page's static files, which hold no data and so require no token."""

from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse

from orion_core.views.report import STATIC_DIRECTORY

_DIRECTORIES = {"page": Path(__file__).with_name("static"), "view": STATIC_DIRECTORY}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # Revalidation prevents a mix of module versions after an upgrade.
}


def add_web_page(app: FastAPI) -> None:
    """Serve the page at `/`, and its scripts, styles and icon under `/static`."""
    paths = {
        f"{prefix}/{path.relative_to(directory).as_posix()}": path
        for prefix, directory in _DIRECTORIES.items()
        for path in directory.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }

    @app.get("/", include_in_schema=False)
    async def get_index() -> FileResponse:
        return FileResponse(_DIRECTORIES["page"] / "index.html", headers=_HEADERS)

    @app.get("/static/{name:path}", include_in_schema=False)
    async def get_static_file(name: str, request: Request) -> Response:
        if (path := paths.get(name)) is None:
            raise HTTPException(404, f"There is no static file {name!r}.")
        response = FileResponse(
            path, media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS, stat_result=path.stat()
        )
        is_cached = request.headers.get("If-None-Match") == response.headers["ETag"]
        return Response(status_code=304, headers=_HEADERS) if is_cached else response
