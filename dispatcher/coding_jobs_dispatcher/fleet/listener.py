"""The one port of a fleet's dispatcher."""

import os
import socket
import ssl
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel
lazy from cryptography import x509
lazy from cryptography.hazmat.primitives import hashes, serialization
lazy from cryptography.hazmat.primitives.asymmetric import ec

from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.link import Link
from coding_jobs.trust import with_pin
from coding_jobs_dispatcher.fleet.redis_relay import with_redis_relay

_OWN = "tls.pem"
_CERTIFICATE_START = "-----BEGIN CERTIFICATE-----"


def _make_certificate() -> str:
    """With its key. Clients know it by its fingerprint, so it names no host, and lasts."""
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "coding-jobs dispatcher")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(today - timedelta(days=2))
        .not_valid_after(today + timedelta(days=30 * 365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(pem)).decode()


class Listener(BaseModel):
    host: str
    port: int
    tls: bool
    certificate: Path | None = None
    key: Path | None = None

    def _certificate_file(self, home: Home) -> Path:
        if not self.certificate and not (home.state / _OWN).exists():
            home.save(_OWN, _make_certificate())
        return self.certificate or home.state / _OWN

    def _shown_certificate(self, home: Home) -> str:
        after_start = self._certificate_file(home).read_text().split(_CERTIFICATE_START)[1]
        return f"{_CERTIFICATE_START}{after_start.partition('-----END')[0]}-----END CERTIFICATE-----\n"

    def own_certificate(self, home: Home) -> str | None:
        """None if clients are to trust an authority instead, whose certificates get renewed."""
        return self._shown_certificate(home) if self.tls and not self.certificate else None

    def open(self, home: Home) -> dict[str, Any]:
        """Takes the port, points this machine's commands at it, and returns uvicorn's options."""
        options: dict[str, Any] = {}
        if self.tls:
            options = {"ssl_certfile": self._certificate_file(home), "ssl_keyfile": self.key}
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*options.values())
            except OSError as error:
                raise Refused(
                    f"Cannot use that certificate and key ({error.strerror}); give them as PEM files."
                ) from None
        if not os.environ.get("CODING_JOBS_REDIS_URL"):
            options["http"] = with_redis_relay(home.redis_socket)
        try:
            family, _, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            listening = socket.create_server(address[:2], family=family, backlog=2048)
        except OSError as error:
            raise Refused(
                f"Cannot listen on {self.host}:{self.port} ({error.strerror}); choose another address."
            ) from None
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def url(host: str) -> str:
            return f"http{'s' * self.tls}://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"

        loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host)
        token = with_pin(home.secret("api-token"), self._shown_certificate(home) if self.tls else None)
        Link(url(loopback or self.host), token).save(home)
        public = url(socket.gethostname() if loopback else self.host)
        print(public, flush=True)
        print(
            f"Make a token with `coding-jobs token create USER`; others then run `coding-jobs join {public}`.",
            file=sys.stderr,
            flush=True,
        )
        return {**options, "sockets": [listening]}
