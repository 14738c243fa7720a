"""What every request to the API passes: its token, the limits on size and streams, and the record of actions."""

import asyncio
import hmac
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coding_jobs.errors import CodingJobsError, Forbidden, TooLarge, TooMany, Unauthorized
from coding_jobs.models import now
from coding_jobs.store import OUTAGES
from coding_jobs.store.feed import Feed
from coding_jobs.text import one_line
from coding_jobs.trust import token_id
from coding_jobs.users import Action
from coding_jobs_dispatcher.access import BUILT_IN, THE_OPERATOR, Caller
from coding_jobs_dispatcher.capacity import without_redis
from coding_jobs_dispatcher.configuration import Configuration

MAX_BODY_BYTES = 64_000_000  # a full batch with prompts of a few pages
MAX_TRANSFER_BYTES = 10_000_000_000
_TOO_LARGE = "The request is over the limit of 64 MB; put large material in a file and name that file in the prompt."
_TRANSFER_TOO_LARGE = "The transfer is over the limit of 10 GB; run the job on the machine that has the repository."
_NO_TOKEN = "The token is missing, wrong or revoked; get one with `coding-jobs token create`."
GUARDED = ("/api/", "/openapi.json", "/metrics")
_TRANSFERS = re.compile(r"/api/v1/(repositories/[^/]+/[^/]+/(git-receive-pack|lfs/[^/]+)|jobs/[^/]+/sessions/[^/]+)")
_ONLY_READS = re.compile(r"/api/v1/(sign-in-links|jobs/(lookup|unfinished)|repositories/[^/]+/[^/]+/git-upload-pack)")
_ROUTINE = re.compile(
    r"/api/v1/(repositories(/.*)?|jobs/[^/]+/(log|sessions/.*))"
)  # transfers, which are part of a job


def error_response(error: CodingJobsError) -> JSONResponse:
    message = str(error).encode(errors="replace").decode()
    return JSONResponse({"error": {"code": error.code, "message": message}}, error.http_status)


class OpenRequests:
    """So that revoking a token also ends the streams and transfers that were begun with it."""

    def __init__(self) -> None:
        self.tasks: dict[asyncio.Future[None], str] = {}
        self.revoked: set[str] = set()  # for a request whose token was being looked up just then

    def end_those_of(self, revoked: str) -> None:
        self.revoked.add(revoked)
        for task, used in self.tasks.items():
            if used == revoked and task is not asyncio.current_task():
                task.cancel()


class _Exchange:
    """One request and its response, as they pass."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, streams: Counter[str], most_streams: int) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._streams, self._most_streams = streams, most_streams
        self._user: str = scope["state"]["caller"].user
        is_transfer = _TRANSFERS.fullmatch(scope["path"])
        self._room = MAX_TRANSFER_BYTES if is_transfer else MAX_BODY_BYTES
        self._too_large = TooLarge(_TRANSFER_TOO_LARGE if is_transfer else _TOO_LARGE)
        self._is_stream = self._is_refused = self._has_begun = False
        self.status = 500

    async def run(self, app: ASGIApp) -> None:
        if int(Headers(scope=self._scope).get("content-length", 0)) > self._room:
            app = error_response(self._too_large)
        try:
            await app(self._scope, self._receive_within_limit, self._send_and_count)
        finally:
            self._streams[self._user] -= self._is_stream

    async def end_as_revoked(self) -> None:
        """An answer that has begun is cut off, so that nobody takes it for whole."""
        if not self._has_begun:
            await error_response(Unauthorized(_NO_TOKEN))(self._scope, self._receive, self._send_and_count)

    async def _receive_within_limit(self) -> Message:
        message = await self._receive()
        self._room -= len(message.get("body", b""))
        if self._room < 0:
            raise self._too_large
        return message

    async def _send_and_count(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self._has_begun = message["status"], True
            if Headers(raw=message["headers"]).get("content-type", "").startswith("text/event-stream"):
                self._is_stream, self._is_refused = True, self._streams[self._user] >= self._most_streams
                self._streams[self._user] += 1
            if self._is_refused:  # the route then sees its client gone, and ends
                error = TooMany(f"You have {self._most_streams:,} streams open (max_streams); close some.")
                await error_response(error)(self._scope, self._receive, self._send)
        if not self._is_refused:
            await self._send(message)


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        own_tokens: Sequence[str],
        feed: Feed,
        configuration: Configuration,
        open_requests: OpenRequests,
    ) -> None:
        self._app = app
        self._own_ids = [token_id(token) for token in own_tokens]
        self._feed = feed
        self._configuration = configuration
        self._open = open_requests
        self._streams: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(GUARDED):
            return await self._app(scope, receive, send)
        state = scope.setdefault("state", {})
        try:
            state["caller"] = caller = await self._identify(scope)
        except CodingJobsError as error:
            return await error_response(error)(scope, receive, send)
        writes = scope["method"] not in ("GET", "HEAD") and not _ONLY_READS.fullmatch(scope["path"])
        app = self._app
        if writes and caller.access == "viewer":
            app = error_response(Forbidden("This token can only look; ask an admin for a member's token."))
        exchange = _Exchange(scope, receive, send, self._streams, self._configuration.loaded.max_streams)
        await (exchange.run(app) if caller is THE_OPERATOR else self._until_revoked(caller, exchange, app))
        is_alone = caller is THE_OPERATOR and not self._configuration.is_fleet
        if writes and not is_alone and (exchange.status >= 400 or not _ROUTINE.fullmatch(scope["path"])):
            what = one_line(f"{scope['method']} {scope['path']}", 200)
            done = {"action": what, "subject": state.get("subject"), "status": exchange.status}
            with suppress(*OUTAGES):
                await self._feed.note_action(Action(at=now(), user=caller.user, token=caller.token_id[:12], **done))
        return None

    async def _until_revoked(self, caller: Caller, exchange: _Exchange, app: ASGIApp) -> None:
        task = asyncio.ensure_future(exchange.run(app))
        self._open.tasks[task] = caller.token_id
        try:
            await task
        except asyncio.CancelledError:
            if caller.token_id not in self._open.revoked:
                raise
            await exchange.end_as_revoked()
        finally:
            del self._open.tasks[task]

    async def _identify(self, scope: Scope) -> Caller:
        """The web page's sign-in has already put a token's id in the state."""
        kind, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        named = scope["state"].get("token_id") or (token_id(token.strip()) if kind.lower() == "bearer" else "")
        if named == BUILT_IN or any(hmac.compare_digest(named, own) for own in self._own_ids):
            return THE_OPERATOR
        try:
            if named and (stored := await self._feed.token(named)) and named not in self._open.revoked:
                return Caller.of(stored)
        except OUTAGES:
            raise without_redis(self._configuration.home) from None
        raise Unauthorized(_NO_TOKEN)
