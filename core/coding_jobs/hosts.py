"""Entries of `allowed_hosts` and `allowed_egress`."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_ENTRY = re.compile(r"(?:(?P<name>(?:\*\.)?[a-z0-9_.-]+)|\[(?P<v6>[0-9a-f:.]+)\])(?::(?P<port>\d{1,5}))?")


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class HostRule(NamedTuple):
    host: str
    port: int | None  # None: any

    @classmethod
    def parse(cls, entry: str) -> HostRule:
        match = _ENTRY.fullmatch(entry.strip().lower())
        if not match or int(match["port"] or 1) not in range(1, 65536):
            raise ValueError("write a host as example.com, *.example.com or example.com:8443, with no scheme or path")
        return cls((match["name"] or match["v6"]).rstrip("."), int(match["port"]) if match["port"] else None)

    @classmethod
    def of_url(cls, url: str) -> HostRule | None:
        try:
            parts = urlsplit(url)
            port = parts.port or {"http": 80, "https": 443}.get(parts.scheme.rpartition("+")[2])
        except ValueError:
            return None
        return cls(parts.hostname.rstrip("."), port) if parts.hostname and port and "*" not in parts.hostname else None

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1")

    def covers(self, host: str, port: int) -> bool:
        named = host.endswith(self.host[1:]) if self.host.startswith("*.") else host == self.host
        return named and self.port in (None, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host
