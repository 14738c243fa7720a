"""The routes about tokens and the record of actions."""

import asyncio
import secrets
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from coding_jobs.errors import BadInput, NotFound
from coding_jobs.models import OPERATOR, now
from coding_jobs.store import Store
from coding_jobs.trust import token_id, with_pin
from coding_jobs.users import Action, Grant, Token
from coding_jobs_dispatcher.access import AdminsOnly, Who
from coding_jobs_dispatcher.gate import OpenRequests
from coding_jobs_dispatcher.views import PageSize

_SHOWN_ID = 12


class NewToken(Token):
    token: str


class ActionPage(BaseModel):
    actions: list[Action]
    next: str | None


def _shown(token: Token) -> Token:
    return token.model_copy(update={"id": token.id[:_SHOWN_ID]})


def user_routes(store: Store, open_requests: OpenRequests, certificate: str | None) -> APIRouter:
    """`certificate` is the dispatcher's own, if nobody else vouches for it."""
    router = APIRouter()

    @router.get("/me")
    def who_am_i(caller: Who) -> Grant:
        return Grant(user=caller.user, access=caller.access, repos=list(caller.repos))

    @router.post("/tokens", status_code=201, dependencies=[AdminsOnly])
    def create_token(grant: Grant, request: Request) -> NewToken:
        """The token is in this answer and nowhere else."""
        if grant.access == "admin" and grant.repos:
            raise BadInput("An admin can reach every repository; leave out --repo, or use --access member.")
        if grant.user == OPERATOR and grant.access == "member":
            raise BadInput(f"{OPERATOR} is the name of the installation's own user; choose another.")
        token = f"cjt_{secrets.token_urlsafe(32)}"
        store.add_token(stored := Token(**dict(grant), id=token_id(token), created_at=now()))
        request.state.subject = f"{stored.id[:_SHOWN_ID]} for {grant.user} as {grant.access}"
        return NewToken(**dict(_shown(stored)), token=with_pin(token, certificate))

    @router.get("/tokens", dependencies=[AdminsOnly])
    def list_tokens() -> list[Token]:
        return list(map(_shown, store.tokens()))

    @router.delete("/tokens/{named}", dependencies=[AdminsOnly])
    async def revoke_tokens(named: str) -> list[Token]:
        """By the start of one token's id, or by a user's name for all of theirs. Their open streams end."""
        named, tokens = named.strip().lower(), await asyncio.to_thread(store.tokens)
        by_id = [token for token in tokens if named and token.id.startswith(named)]
        if not (found := [token for token in tokens if token.user == named]) and by_id[1:]:
            raise BadInput(f"{named!r} matches several tokens; type more of it.")
        if not (found := found or by_id):
            raise NotFound("There is no such token or user; `coding-jobs token list` shows them.")
        for token in found:
            await asyncio.to_thread(store.remove_token, token.id)
            open_requests.end_those_of(token.id)
        return list(map(_shown, found))

    @router.get("/actions", dependencies=[AdminsOnly])
    def list_actions(
        limit: PageSize = 50, before: Annotated[str | None, Query(pattern=r"^[1-9][0-9]{0,14}-[0-9]{1,9}$")] = None
    ) -> ActionPage:
        """Who did what, newest first."""
        page = store.actions(limit, before)
        return ActionPage(actions=[action for _, action in page], next=page[-1][0] if len(page) == limit else None)

    return router
