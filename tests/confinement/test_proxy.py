"""The proxy by itself, between a raw client and sites on loopback."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from coding_jobs_worker.sandbox.proxy import Blocked, Proxy, basic_login

REFUSED = "refused.test"


def exchange(request, environment=None, asked=None):
    """Every name but one leads to loopback, so only the gatekeeper's answer can have been dialled."""

    async def gatekeeper(request):
        if asked is not None:
            asked.append(request)
        if request.host == REFUSED:
            raise Blocked("add it to the list")
        return [] if request.host == "unknown.test" else ["127.0.0.1"]

    async def talk():
        listener = socket.create_server(("127.0.0.1", 0))
        with closing(Proxy(gatekeeper, environment or {})) as proxy:
            await proxy.serve(listener)
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            with closing(writer):
                writer.write(request.encode())
                return (await reader.read()).decode()

    return asyncio.run(talk())


def test_a_request_goes_to_the_checked_address_without_the_proxy_login(new_site):
    site, asked = new_site(), []
    head = f"POST http://Site.Test.:{site.server_port}/?q=1 HTTP/1.1\r\nProxy-Authorization: Basic abc\r\n"
    assert exchange(f"{head}Content-Length: 4\r\n\r\nbody", asked=asked).endswith("reached")
    assert [request[:3] for request in asked] == [("site.test", site.server_port, "Basic abc")]
    assert site.visits == [("POST", "/?q=1", {"content-length": "4", "connection": "close"}, b"body")]


def test_a_tunnel_carries_bytes_both_ways(new_site):
    answer = exchange(f"CONNECT site.test:{new_site().server_port} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    assert answer.startswith("HTTP/1.1 200 Connection established")
    assert answer.endswith("reached")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"GET http://{REFUSED}/ HTTP/1.1", 403, "add it to the list"),
        (f"GET http://allowed.test@{REFUSED}/ HTTP/1.1", 403, "add it to the list"),
        (f"CONNECT {REFUSED}:443 HTTP/1.1", 403, "add it to the list"),
        ("GET http://unknown.test/ HTTP/1.1", 502, "unknown.test:80"),
        ("GET /path HTTP/1.1", 400, "names no host"),
        ("CONNECT site.test:99999 HTTP/1.1", 400, "names no host"),
        ("nonsense", 400, "names no host"),
    ],
)
def test_refusals_say_why(line, status, words):
    answer = exchange(f"{line}\r\n\r\n")
    assert answer.startswith(f"HTTP/1.1 {status} ")
    assert words in answer


def test_the_users_proxy_gets_their_login_and_no_unchecked_request(new_site):
    upstream = new_site()
    first = "GET http://site.test/a HTTP/1.1\r\nProxy-Authorization: Basic abc\r\n\r\n"
    exchange(f"{first}GET http://{REFUSED}/ HTTP/1.1\r\n\r\n", {"http_proxy": f"http://me:p%40ss@{upstream.address}"})
    assert upstream.targets == ["http://site.test/a"]
    assert upstream.visits[0].headers["proxy-authorization"] == basic_login("me", "p@ss")


def test_a_chunked_upload_passes_through_the_users_proxy_and_nothing_after_it():
    request = "POST http://site.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    body = "4\r\nbody\r\n0\r\n\r\n"
    received = bytearray()

    def listen(server):
        with server.accept()[0] as connection:
            connection.settimeout(10)
            while not received.endswith(b"0\r\n\r\n"):
                received.extend(connection.recv(1))
            connection.shutdown(socket.SHUT_WR)
            received.extend(connection.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        listening = threads.submit(listen, server)
        upstream = {"http_proxy": f"127.0.0.1:{server.getsockname()[1]}"}
        exchange(f"{request}{body}GET http://{REFUSED}/ HTTP/1.1\r\n\r\n", upstream)
        listening.result()
    assert received.decode().endswith(f"\r\n\r\n{body}")


def test_a_tunnel_that_the_users_proxy_refuses_stays_refused(new_site):
    upstream = new_site()
    assert " 403 " in exchange("CONNECT site.test:443 HTTP/1.1\r\n\r\n", {"HTTPS_PROXY": upstream.url})
    assert upstream.targets == ["site.test:443"]


def test_no_proxy_is_obeyed(new_site):
    site, upstream = new_site(), new_site()
    environment = {"HTTP_PROXY": upstream.url, "NO_PROXY": ".inside.test"}
    assert exchange(f"GET http://a.inside.test:{site.server_port}/ HTTP/1.1\r\n\r\n", environment).endswith("reached")
    assert upstream.visits == []
