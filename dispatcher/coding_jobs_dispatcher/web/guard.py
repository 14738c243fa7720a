"""What stands between a browser and the dispatcher: the Host and Origin checks, the cookie, and the page's policy."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coding_jobs.errors import CodingJobsError, Forbidden, Unreachable
from coding_jobs.home import Home
from coding_jobs.link import Link
from coding_jobs.store import OUTAGES
from coding_jobs.store.web_feed import WebFeed
from coding_jobs.text import one_line
from coding_jobs.trust import COOKIE_PREFIX
from coding_jobs_dispatcher.gate import GUARDED, error_response

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form would send the origin `null`
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_FOREIGN = "That request came from another site; use the page itself, or send a token as `Authorization: Bearer`."


def cookie_name(home: Home) -> str:
    """Browsers share cookies between the ports of a host, so two installations need a name each."""
    return COOKIE_PREFIX + home.machine_id[:8]


def is_over_socket_file(scope: Scope) -> bool:
    return not scope.get("server") or scope["server"][1] is None


def _part(address: str, name: str) -> str:
    try:
        return str(getattr(urlsplit(address), name) or "").lower()
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


class BrowserGuard:
    def __init__(self, app: ASGIApp, home: Home, feed: WebFeed, is_fleet: bool) -> None:
        self._app = app
        self._cookie = cookie_name(home)
        self._feed = feed
        self._is_fleet = is_fleet
        self._own_names = {"localhost", "127.0.0.1"}
        if is_fleet:
            self._own_names |= {socket.gethostname().lower(), _part(Link.of(home).url or "", "hostname")} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_over_socket_file(scope):
            return await self._app(scope, receive, send)

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        try:
            await self._admit(HTTPConnection(scope))
        except CodingJobsError as error:
            app = error_response(error)
        except OUTAGES:
            app = error_response(Unreachable("The dispatcher cannot reach Redis; `coding-jobs status` shows why."))
        return await app(scope, receive, send_with_policy)

    async def _admit(self, request: HTTPConnection) -> None:
        headers, path = request.headers, request.scope["path"]
        host, origin, has_token = headers.get("host", "").lower(), headers.get("origin"), "authorization" in headers
        # A fleet's clients and health checks reach it by names of their own, and no browser sends a token unasked.
        if not (self._is_fleet and (has_token or path == "/healthz")):
            await self._check_host(_part(f"//{host}", "hostname"))
        if origin is not None and _part(origin, "netloc") != host:
            raise Forbidden(_FOREIGN)
        if has_token or not (secret := request.cookies.get(self._cookie)):
            return
        # SameSite does not tell the ports of a host apart, and a job's own server may be on one of them.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_write = request.scope["method"] not in ("GET", "HEAD")
        if (is_write and origin is None) or (is_foreign and (is_write or path.startswith(GUARDED))):
            raise Forbidden(_FOREIGN)
        request.state.browser = secret
        if path.startswith(GUARDED):  # the page itself holds no data, and must load while Redis is away
            request.state.token_id = await self._feed.token_of_browser(secret)

    async def _check_host(self, name: str) -> None:
        """Any other name may be one that a foreign site has pointed at this machine."""
        is_own = name in self._own_names or (self._is_fleet and _is_address(name))
        if not (is_own or await self._feed.is_allowed_host(name)):
            fix = "if it is yours, run `coding-jobs dashboard --url` with the page's address once"
            raise Forbidden(f"This dispatcher does not go by the name {one_line(name, 100)!r}; {fix}.")
