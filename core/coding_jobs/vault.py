"""Encrypts what a job needs but Redis must not hold in clear. The key is a file that never enters Redis."""

import base64

from cryptography.fernet import Fernet, InvalidToken

from coding_jobs.errors import Refused
from coding_jobs.home import Home


class Vault:
    def __init__(self, home: Home) -> None:
        self._fernet = Fernet(base64.urlsafe_b64encode(bytes.fromhex(home.secret("vault-key"))))

    def seal(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def open(self, sealed: str) -> str:
        try:
            return self._fernet.decrypt(sealed).decode()
        except InvalidToken:
            raise Refused("The job was stored with another vault-key file; restore it, or start a new job.") from None
