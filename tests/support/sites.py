"""Stand-ins on loopback for the hosts that a job reaches, and for the user's own proxy."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

_LATENCY = 0.2  # Node 26 drops a connection whose TLS handshake is answered before it has begun its request


class Visit(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Site(ThreadingHTTPServer):
    """Serves `pages` by path, or as a proxy by whole URL, and passes `tunnels` (hosts) and `relays` (paths) on."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.pages = {"/": b"reached"}
        self.tunnels = {}
        self.relays = {}
        self.visits = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def targets(self):
        return [visit.target for visit in self.visits]

    def handle_error(self, request, client_address):
        """A job that ends resets its connections."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        visit = self._note_visit()
        name = self.path.partition("?")[0]
        if port := self.server.tunnels.get(f"{urlsplit(self.path).hostname}:80") or self.server.relays.get(name):
            return self._relay(visit, port)
        page = self.server.pages.get(name)
        self.send_response(404 if page is None else 200)
        is_listing = urlsplit(name).path.endswith("/")
        self.send_header("content-type", "text/html" if is_listing else "application/json")
        if name.endswith(".whl"):
            self.send_header("cache-control", "max-age=365000000, immutable")
        self.send_header("content-length", str(len(page or b"")))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(page or b"")
        return None

    do_POST = do_HEAD = do_GET

    def do_CONNECT(self):
        self._note_visit()
        port = self.server.tunnels.get(self.path)
        self.send_response(200 if port else 403)
        self.end_headers()
        if port:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=_copy, args=(self.connection, server), daemon=True).start()
                time.sleep(_LATENCY)
                _copy(server, self.connection)

    def _relay(self, visit, port):
        headers = "".join(f"{name}: {value}\r\n" for name, value in (visit.headers | {"connection": "close"}).items())
        with socket.create_connection(("127.0.0.1", port)) as server:
            head = f"{visit.method} {urlsplit(visit.target).path} HTTP/1.1\r\n{headers}\r\n"
            server.sendall(head.encode() + visit.body)
            _copy(server, self.connection)

    def _note_visit(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        visit = Visit(self.command, self.path, headers, body)
        self.server.visits.append(visit)
        return visit

    def log_message(self, *_):
        """Requests are kept in `Site.visits` instead."""


def _copy(source, sink):
    with suppress(OSError):
        while chunk := source.recv(2**16):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
