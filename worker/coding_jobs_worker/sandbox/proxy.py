"""A job's only way out: an HTTP proxy that asks a gatekeeper about each destination."""

import asyncio
import base64
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from coding_jobs.hosts import HostRule

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_HOP_BY_HOP = ("proxy-authorization", "proxy-connection", "connection")
_CONNECT_SECONDS = 30
_CHUNK = 2**19  # a request to the model holds the whole conversation


class Blocked(Exception):
    """The message names the destination and the setting that would allow it."""


class Request(NamedTuple):
    host: str
    port: int
    login: str  # the Proxy-Authorization header
    program: str = ""  # the User-Agent header
    is_gone: Callable[[], bool] = lambda: False  # whether its client has given up


# Returns the addresses to dial, so that a name cannot resolve to one address for the check and another afterwards.
Gatekeeper = Callable[[Request], Awaitable[list[str]]]


def basic_login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


async def resolve(host: str, port: int) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return []  # the user's own proxy may still know the name
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
    with suppress(OSError):  # after a reset too, or the other side would wait for ever
        writer.write_eof()


async def _copy_exactly(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, left: int) -> None:
    while left > 0:
        chunk = await reader.readexactly(min(left, 2**16))
        writer.write(chunk)
        await writer.drain()
        left -= len(chunk)


async def _copy_body(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, headers: dict[str, str]) -> None:
    """One request's body and no more. Chunks are framed anew, so that both sides agree on where it ends."""
    if "transfer-encoding" not in headers:
        await _copy_exactly(reader, writer, int(headers.get("content-length", 0)))
        return
    while (size := int((await reader.readline()).partition(b";")[0], 16)) > 0:
        writer.write(b"%x\r\n" % size)
        await _copy_exactly(reader, writer, size)
        await reader.readline()
        writer.write(b"\r\n")
    writer.write(b"0\r\n\r\n")


async def _splice(client: _Streams, server: _Streams) -> None:
    with closing(server[1]):
        upload = asyncio.ensure_future(copy_stream(client[0], server[1]))
        await copy_stream(server[0], client[1])
        upload.cancel()


async def _dial(addresses: list[str], port: int) -> _Streams:
    failure: OSError = OSError("the name does not resolve")
    for address in addresses:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        except OSError as error:
            failure = error
    raise failure


def _refuse(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"coding-jobs: {text}\n".encode()
    writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)


class Proxy:
    def __init__(self, gatekeeper: Gatekeeper, environment: Mapping[str, str]) -> None:
        """`environment` names the user's own proxy, through which we go on if there is one."""
        self._gatekeeper = gatekeeper
        proxies = ((name.lower(), value) for name, value in sorted(environment.items()))
        self._upstream = {name.removesuffix("_proxy"): value for name, value in proxies if name.endswith("_proxy")}
        self._servers: list[asyncio.Server] = []

    async def serve(self, listener: socket.socket, forward_to: int | None = None) -> None:
        """Proxy what arrives at `listener`, or pass it on as it is to a port on the machine's loopback."""

        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            passing = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
            with closing(writer), suppress(*passing):
                if forward_to:
                    await _splice((reader, writer), await _dial(["127.0.0.1", "::1"], forward_to))
                else:
                    await self._proxy(reader, writer)

        self._servers.append(await asyncio.start_server(handle, sock=listener, limit=_CHUNK))

    def close(self) -> None:
        for server in self._servers:
            server.close()

    async def _proxy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").splitlines()[:-1]
        method, _, rest = first.partition(" ")
        target, _, version = rest.partition(" ")
        headers = {name.strip().lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        is_tunnel = method == "CONNECT"
        destination = HostRule.of_url(f"https://{target}" if is_tunnel else target)
        if not destination or not destination.port:
            return _refuse(writer, "400 Bad Request", "this is a proxy, and that request names no host.")
        upstream = self._upstream_for(destination, is_tunnel)
        try:
            login, program = headers.get("proxy-authorization", ""), headers.get("user-agent", "")
            request = Request(
                destination.host, destination.port, login, program, lambda: reader.at_eof() or writer.is_closing()
            )
            addresses = await self._gatekeeper(request)
            server = await (
                _dial([upstream[0].host], upstream[0].port or 80) if upstream else _dial(addresses, request.port)
            )
        except Blocked as refusal:
            return _refuse(writer, "403 Forbidden", str(refusal))
        except OSError as error:
            return _refuse(writer, "502 Bad Gateway", f"cannot reach {destination} ({error}).")

        if is_tunnel and not upstream:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            return await _splice((reader, writer), server)
        # The target is written anew, so that whoever gets it cannot read another host into it than we did.
        parts = urlsplit(target)
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        origin = f"http://{destination}".removesuffix(":80")
        target = str(destination) if is_tunnel else origin + path if upstream else path
        dropped = (*_HOP_BY_HOP, "content-length") if "transfer-encoding" in headers else _HOP_BY_HOP
        kept = [line for line in lines if line.partition(":")[0].strip().lower() not in dropped]
        head = [f"{method} {target} {version}", *kept, *(upstream[1] if upstream else [])]
        server[1].write("\r\n".join([*head, *([] if is_tunnel else ["Connection: close"]), "", ""]).encode("latin-1"))
        if upstream:
            return await self._through_upstream((reader, writer), server, is_tunnel, headers)
        return await _splice((reader, writer), server)

    async def _through_upstream(
        self, client: _Streams, server: _Streams, is_tunnel: bool, headers: dict[str, str]
    ) -> None:
        """The next proxy would obey any further request on this connection, so none may reach it."""
        with closing(server[1]):
            if is_tunnel:
                answer = await server[0].readuntil(b"\r\n\r\n")
                client[1].write(answer)
                if answer.split()[1:2] == [b"200"]:
                    await _splice(client, server)
                return
            await _copy_body(client[0], server[1], headers)
            await copy_stream(server[0], client[1])

    def _upstream_for(self, destination: HostRule, is_tunnel: bool) -> tuple[HostRule, list[str]] | None:
        """The user's proxy for this destination, and the header that logs in to it."""
        url = self._upstream.get("https" if is_tunnel else "http") or self._upstream.get("all")
        if not url or destination.is_loopback or proxy_bypass_environment(str(destination), self._upstream):
            return None
        url = url if "://" in url else f"http://{url}"
        parts, address = urlsplit(url), HostRule.of_url(url)
        login = basic_login(unquote(parts.username or ""), unquote(parts.password or ""))
        return (address, [f"Proxy-Authorization: {login}"] if parts.username else []) if address else None
