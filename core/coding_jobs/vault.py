"""Encrypts what a job needs but Redis must not hold in clear. The key is a file that never enters Redis."""

import base64
import hmac

from cryptography.fernet import Fernet, InvalidToken

from coding_jobs.errors import Refused
from coding_jobs.home import GIVEN_PLAN_KEY, Home


def plan_key(home: Home) -> str:
    """What workers are given. It opens the plans of jobs, but not what the dispatcher alone keeps."""
    given = home.state / GIVEN_PLAN_KEY
    return (
        given.read_text()
        if given.exists()
        else hmac.new(home.secret("vault-key").encode(), b"plans", "sha256").hexdigest()
    )


class Vault:
    def __init__(self, home: Home, for_plans: bool = False) -> None:
        key = plan_key(home) if for_plans else home.secret("vault-key")
        self._fernet = Fernet(base64.urlsafe_b64encode(bytes.fromhex(key)))

    def seal(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def open(self, sealed: str) -> str:
        try:
            return self._fernet.decrypt(sealed).decode()
        except InvalidToken:
            raise Refused("The job was stored with another vault-key file; restore it, or start a new job.") from None
