"""What a browser loads: the page, its files, and signing in and out. None of it holds a user's data."""

import hashlib
import posixpath
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
lazy from jinja2 import Environment, FileSystemLoader

from coding_jobs.errors import NotFound
from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs.store.browsing import PASS_SECONDS
from coding_jobs_dispatcher.web.guard import cookie_name

_HERE = Path(__file__).parent
_SECTIONS = ("", "review", "notices", "schedules", "workers", "worktrees", "usage", "keys")
_VIEWS = [*_SECTIONS, "jobs/{job_id}", "jobs/{job_id}/{tab}"]
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_USED_UP = "That link has been used already, or is over ten minutes old."


class _Files(NamedTuple):
    build: str  # in each file's address, so that a browser can keep it for good
    contents: dict[str, bytes]


@cache
def _files() -> _Files:
    folder = _HERE / "static"
    paths = sorted(path for path in folder.rglob("*") if path.suffix in _TYPES)
    contents = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    contents["page.css"] = b"".join(contents.pop(name) for name in list(contents) if name.endswith(".css"))
    return _Files(hashlib.sha256(b"".join(contents.values())).hexdigest()[:12], contents)


@cache
def _templates() -> Environment:
    return Environment(loader=FileSystemLoader(_HERE / "templates"), autoescape=True, trim_blocks=True)


def _page(template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(
        _templates().get_template(template).render(static=f"/static/{_files().build}", **values), status
    )


@cache
def _modules(*starts: str) -> list[str]:
    """These and all that they import, so that a browser can ask for them at once."""
    found = list(starts)
    for name in found:
        imports = re.findall(r'from "(.+)";', _files().contents[name].decode())
        found += sorted({posixpath.normpath(f"{name}/../{each}") for each in imports} - set(found))
    return found


def _show_app(request: Request) -> Response:
    wanted = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
    # After a link on another site the browser holds the cookie back, but sends it with the page's own requests.
    if hasattr(request.state, "browser") or request.headers.get("sec-fetch-site") == "cross-site":
        view = "job" if request.path_params else request.scope["path"].strip("/") or "jobs"
        return _page("app.html", modules=_modules("main.js", f"views/{view}.js"), is_home=wanted == "/")
    return RedirectResponse("/sign-in" + (f"?{urlencode({'next': wanted})}" if wanted != "/" else ""), 303)


def _no_such_page(request: Request) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        raise HTTPException(404)
    return _page("not_found.html", 404)


async def _send_file(request: Request) -> Response:
    name, (build, contents) = request.path_params["name"], _files()
    if name not in contents:
        raise NotFound("The page has no such file; load the page again.")
    lasting = {"Cache-Control": "max-age=31536000, immutable"} if request.path_params["build"] == build else {}
    return Response(contents[name], headers=lasting, media_type=_TYPES[Path(name).suffix])


def page_routes(home: Home, store: Store) -> list[Route]:
    cookie = cookie_name(home)

    def sign_in(request: Request) -> Response:
        code, wanted = request.query_params.get("code"), request.query_params.get("next", "")
        onward = RedirectResponse(wanted if re.fullmatch(r"/([a-z?][!-~]*)?", wanted) else "/", 303)
        if code and request.method == "GET" and (token_id := store.use_up_pass("link", code)):
            secret, is_https = store.issue_pass("browser", token_id), request.scope["scheme"] == "https"
            onward.set_cookie(
                cookie, secret, PASS_SECONDS["browser"], secure=is_https, httponly=True, samesite="strict"
            )
            return onward
        if code and store.is_valid_pass("browser", request.cookies.get(cookie, "")):
            return onward
        return _page("sign_in.html", 401 if code else 200, problem=_USED_UP if code else "", next=wanted)

    def sign_out(request: Request) -> Response:
        store.use_up_pass("browser", request.cookies.get(cookie, ""))
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(cookie)
        return response

    return [
        *(Route(f"/{view}", _show_app) for view in _VIEWS),
        Route("/static/{build}/{name:path}", _send_file),
        Route("/sign-in", sign_in),
        Route("/sign-out", sign_out, methods=["POST"]),
        Route("/{mistyped}", _no_such_page),
    ]
