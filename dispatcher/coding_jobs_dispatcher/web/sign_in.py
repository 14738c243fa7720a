"""The API's side of signing in: one-time links, and the local stack's port."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request
from pydantic import BaseModel, Field

from coding_jobs.errors import Forbidden
from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs.store.browsing import PASS_SECONDS
from coding_jobs.trust import token_id
from coding_jobs.validation import Strict
from coding_jobs_dispatcher.access import AdminsOnly, Who
from coding_jobs_dispatcher.web.guard import is_over_socket_file
from coding_jobs_dispatcher.web.loopback import LoopbackPort


class LinkRequest(Strict):
    host: str | None = Field(None, pattern=r"^[a-z0-9._:-]{1,253}$", description="A name by which to reach the page.")
    port: int | None = Field(None, ge=1, le=65535, description="For the local stack, the port to serve it on.")


class SignInLink(BaseModel):
    code: str = Field(description="/sign-in?code=CODE signs a browser in, once.")
    seconds: int
    port: int | None = Field(description="On loopback, if the request came over the local stack's socket.")


def sign_in_routes(home: Home, store: Store, is_fleet: bool) -> APIRouter:
    loopback = LoopbackPort(home)

    async def stop_serving() -> None:
        if stopping := loopback.stop():
            await stopping

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        if not is_fleet:
            loopback.reopen(app)
        yield
        await stop_serving()

    router = APIRouter(lifespan=lifespan)

    @router.post("/sign-in-links", status_code=201)
    async def make_sign_in_link(asked: LinkRequest, caller: Who, request: Request) -> SignInLink:
        if not (token := request.headers.get("authorization", "").partition(" ")[2].strip()):
            raise Forbidden("A browser cannot sign in another; run `coding-jobs dashboard`.")
        if asked.port and not caller.is_admin:
            raise Forbidden("Only an admin can choose the port; leave it out.")
        port = loopback.open(request.app, asked.port) if is_over_socket_file(request.scope) else None
        if asked.host:
            await asyncio.to_thread(store.allow_host, asked.host)
        code = await asyncio.to_thread(store.issue_pass, "link", token_id(token))
        return SignInLink(code=code, seconds=PASS_SECONDS["link"], port=port)

    @router.delete("/web-port", dependencies=[AdminsOnly])
    async def close_web_port() -> None:
        """The local stack serves the page no more, until the next link is made."""
        loopback.forget()
        await stop_serving()

    return router
