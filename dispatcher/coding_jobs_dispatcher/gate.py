"""What every request passes first: the token, and the limit on its size."""

import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coding_jobs.errors import BadInput, CodingJobsError, Unauthorized

MAX_BODY_BYTES = 64_000_000  # a full batch with prompts of a few pages
_TOO_LARGE = "The request is over the limit of 64 MB; put large material in a file and name that file in the prompt."


def error_response(error: CodingJobsError) -> JSONResponse:
    message = str(error).encode(errors="replace").decode()
    return JSONResponse({"error": {"code": error.code, "message": message}}, error.http_status)


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise BadInput(_TOO_LARGE)
            return message

        handler = self._app
        if not hmac.compare_digest(headers.get("authorization", "").encode("latin-1"), self._expected):
            handler = error_response(Unauthorized("The token is missing or wrong; send it as `Authorization: Bearer`."))
        elif int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            handler = error_response(BadInput(_TOO_LARGE))
        return await handler(scope, receive_within_limit, send)
