"""Tokens, by their hashes, sealed secrets and logins, and the record of actions."""

from typing import Literal

from pydantic import BaseModel

from coding_jobs.store.connection import Connection, encode
from coding_jobs.users import Action, Token

Shelf = Literal["secrets", "logins"]


class Sealed(BaseModel):
    name: str
    updated_at: str
    version: str
    text: str


class UserStore(Connection):
    def add_token(self, token: Token) -> None:
        self.redis.hset("cj:tokens", token.id, token.model_dump_json())

    def token(self, token_id: str) -> Token | None:
        stored = self.redis.hget("cj:tokens", token_id)
        return Token.model_validate_json(stored) if stored else None

    def tokens(self) -> list[Token]:
        return sorted(map(Token.model_validate_json, self.redis.hvals("cj:tokens")), key=lambda token: token.created_at)

    def remove_token(self, token_id: str) -> None:
        self.redis.hdel("cj:tokens", token_id)

    def shelf(self, shelf: Shelf, user: str) -> list[Sealed]:
        entries = self.redis.hgetall(f"cj:{shelf}:{user}")
        return [Sealed.model_validate_json(entries[name]) for name in sorted(entries)]

    def sealed(self, shelf: Shelf, user: str, name: str) -> Sealed | None:
        stored = self.redis.hget(f"cj:{shelf}:{user}", name.lower())
        return Sealed.model_validate_json(stored) if stored else None

    def put_sealed(self, shelf: Shelf, user: str, entry: Sealed, replacing: str | None = None) -> None:
        """With `replacing`, only if that is the version which is stored now."""
        condition = "" if replacing is None else replacing or "none"
        self._run(
            "put_sealed", f"cj:{shelf}:{user}", entry.name.lower(), entry.model_dump_json(), condition, f"{user}/"
        )

    def remove_sealed(self, shelf: Shelf, user: str, name: str) -> None:
        self.redis.hdel(f"cj:{shelf}:{user}", name.lower())

    def is_held_by(self, job_id: str, attempt_token: str) -> bool:
        return bool(self.redis.hget(f"cj:job:{job_id}", "_token") == encode(attempt_token))

    def actions(self, limit: int, before: str | None) -> list[tuple[str, Action]]:
        """Newest first, each with its position."""
        entries = self.redis.xrevrange("cj:actions", max=f"({before}" if before else "+", count=limit)
        return [(position, Action.model_validate_json(fields["e"])) for position, fields in entries]
