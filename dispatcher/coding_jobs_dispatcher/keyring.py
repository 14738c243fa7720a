"""Users' secrets and logins. They are sealed with the vault key, which neither Redis nor a worker has."""

import os

from coding_jobs.agents.own_login import checked_login
from coding_jobs.credentials import MAX_SECRET_CHARACTERS, MOST_SECRETS, Credentials, Login, LoginVersion, Needs, Stored
from coding_jobs.errors import BadInput, NotFound, Refused, TooMany
from coding_jobs.models import OPERATOR, now
from coding_jobs.store import Store
from coding_jobs.store.users import Sealed, Shelf
from coding_jobs.vault import Vault


def _shown(entry: Sealed) -> Stored:
    return Stored(name=entry.name, updated_at=entry.updated_at)


class Keyring:
    def __init__(self, store: Store, vault: Vault) -> None:
        self._store = store
        self._vault = vault

    def names(self, shelf: Shelf, user: str) -> list[Stored]:
        return list(map(_shown, self._store.shelf(shelf, user)))

    def set_secret(self, user: str, name: str, value: str) -> Stored:
        return self._put("secrets", user, name, value)

    def set_login(self, user: str, agent: str, login: Login) -> Stored:
        return self._put("logins", user, agent, self._as_text(agent, login))

    def remove(self, shelf: Shelf, user: str, name: str) -> Stored:
        if not (entry := self._store.sealed(shelf, user, name)):
            raise NotFound(f"{name} is not among the {shelf} of {user}; `coding-jobs secret list` shows them.")
        self._store.remove_sealed(shelf, user, name)
        return _shown(entry)

    def shared_secret(self, name: str) -> str | None:
        return self._secret(OPERATOR, name)

    def login(self, user: str, agent: str) -> LoginVersion:
        if not (entry := self._store.sealed("logins", user, agent)):
            raise Refused(
                f"{agent} runs on each user's own login, and {user} has none; run `coding-jobs login {agent}`."
            )
        return LoginVersion(login=Login.model_validate_json(self._open(entry)), version=entry.version)

    def refresh_login(self, user: str, agent: str, refreshed: LoginVersion) -> None:
        """Dropped if the user has logged in again or out since, or another worker's refresh came first."""
        entry = self._seal(agent, self._as_text(agent, refreshed.login))
        self._store.put_sealed("logins", user, entry, replacing=refreshed.version)

    def hand_out(self, owner: str, agent: str, needs: Needs) -> Credentials:
        """Refuses, with the command that fixes it, if anything is missing."""
        secrets = {}
        for name in needs.secret_names(agent):
            if not (value := self._secret(owner if needs.is_own else OPERATOR, name)):
                raise Refused(
                    f"{agent} runs on each user's own key, and {owner} has none; run `coding-jobs secret set {name}`."
                    if needs.is_own
                    else f"{agent} lacks a secret; an admin runs `coding-jobs secret set {name} --shared`."
                )
            secrets[name] = value
        login = self.login(owner, agent).login if needs.mode == "byo_subscription" else None
        return Credentials(needs=needs, secrets=secrets, login=login)

    def _secret(self, user: str, name: str) -> str | None:
        return self._open(entry) if (entry := self._store.sealed("secrets", user, name)) else None

    def _as_text(self, agent: str, login: Login) -> str:
        try:
            text = checked_login(agent, login).model_dump_json()
        except ValueError:
            raise BadInput(f"That login is not plain JSON in UTF-8; `coding-jobs login {agent}` makes one.") from None
        if len(text) > 2 * MAX_SECRET_CHARACTERS:
            raise BadInput(f"That is too large to be a login; `coding-jobs login {agent}` makes one.")
        return text

    def _seal(self, name: str, text: str) -> Sealed:
        return Sealed(name=name, updated_at=now(), version=os.urandom(8).hex(), text=self._vault.seal(text))

    def _open(self, entry: Sealed) -> str:
        try:
            return self._vault.open(entry.text)
        except Refused:
            raise Refused(
                f"{entry.name} was stored with another vault-key file; restore that, or set it again."
            ) from None

    def _put(self, shelf: Shelf, user: str, name: str, text: str) -> Stored:
        if not self._store.sealed(shelf, user, name) and len(self._store.shelf(shelf, user)) >= MOST_SECRETS:
            raise TooMany(f"{user} has {MOST_SECRETS} {shelf}, which is the limit; remove some.")
        self._store.put_sealed(shelf, user, entry := self._seal(name, text))
        return _shown(entry)
