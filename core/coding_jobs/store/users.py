"""Tokens, by their hashes, and the record of actions."""

from coding_jobs.store.connection import Connection
from coding_jobs.users import Action, Token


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

    def actions(self, limit: int, before: str | None) -> list[tuple[str, Action]]:
        """Newest first, each with its position."""
        entries = self.redis.xrevrange("cj:actions", max=f"({before}" if before else "+", count=limit)
        return [(position, Action.model_validate_json(fields["e"])) for position, fields in entries]
