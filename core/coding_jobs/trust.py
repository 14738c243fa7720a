"""Trusting a dispatcher's own certificate. Its tokens end in the fingerprint, so no authority is needed."""

import hashlib
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.link import Link
from coding_jobs.tls import client_context

COOKIE_PREFIX = "coding_jobs_"  # of the web page's
_PIN = re.compile(r"\.pin-([0-9a-f]{32})$")
_HANDSHAKE_SECONDS = 10


def _fingerprint(certificate: str) -> str:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()[:32]


def with_pin(token: str, certificate: str | None) -> str:
    return f"{without_pin(token)}.pin-{_fingerprint(certificate)}" if certificate else token


def without_pin(token: str) -> str:
    return _PIN.sub("", token)


def token_id(token: str) -> str:
    return hashlib.sha256(without_pin(token).encode(errors="replace")).hexdigest()


def pinned_certificate(home: Home, link: Link) -> Path | None:
    """It is fetched once. Its public key lies beside it as `.pub`, which is what git can pin."""
    address, pin = urlsplit(link.url or ""), _PIN.search(link.token or "")
    if address.scheme != "https" or not pin:
        return None
    path = home.state / f"dispatcher-{pin[1]}.pem"
    if not path.exists():
        shown = ssl.get_server_certificate((address.hostname or "", address.port or 443), timeout=_HANDSHAKE_SECONDS)
        if _fingerprint(shown) != pin[1]:
            raise Refused(
                f"{link.url} is not the dispatcher that made this token; check the address, or get a new one."
            )
        key = x509.load_pem_x509_certificate(shown.encode()).public_key()
        home.save(f"{path.stem}.pub", key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode())
        home.save(path.name, shown)
    return path


def tls_context(home: Home, link: Link) -> ssl.SSLContext:
    pinned = pinned_certificate(home, link)
    context = client_context(pinned)
    context.check_hostname = not pinned  # only that one certificate passes, under whatever name it is reached
    return context
