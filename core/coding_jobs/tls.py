"""How a server's certificate is checked."""

import ssl
from pathlib import Path

# Python's strict mode refuses many private authorities that curl, git and browsers accept.
UNUSED_CHECKS = ssl.VERIFY_X509_STRICT


def client_context(authority: str | Path | None = None) -> ssl.SSLContext:
    """Trusts the given file alone, or else the system's authorities."""
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~UNUSED_CHECKS
    return context
