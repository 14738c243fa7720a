"""The HTTP API as a script would use it, without our client."""

import json
import socket
from http.client import HTTPConnection

import pytest


@pytest.fixture
def call(machine):
    machine.cli("up")

    def request(method, path, body=None, **headers):
        connection = HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(machine.home.api_socket))
        defaults = {"Authorization": f"Bearer {machine.home.secret('api-token')}", "Content-Type": "application/json"}
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, defaults | headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    return request


def test_a_job_is_posted_followed_and_resumed(machine, call):
    spec = {"prompt": "echo hi", "agent": "sh", "repo": str(machine.repo), "base": machine.git("rev-parse", "HEAD")}
    status, body = call("POST", "/api/v1/jobs", spec)
    assert status == 201
    path = f"/api/v1/jobs/{json.loads(body)['id']}"
    frames = call("GET", f"{path}/events")[1].strip().split("\n\n")
    assert json.loads(frames[-1].removeprefix("event: end\ndata: "))["result"] == "hi"
    assert call("GET", f"{path}/events", Last_Event_ID="3")[1].strip().split("\n\n") == frames[3:]
    assert machine.wait(json.loads(call("POST", f"{path}/resume")[1])["id"])["result"] == "hi"


def test_every_route_needs_the_token(call):
    routes = json.loads(call("GET", "/openapi.json")[1])["paths"]
    assert {"/api/v1/jobs", "/api/v1/jobs/{job_id}/events"} <= set(routes)
    for path, methods in routes.items():
        for method in methods:
            for token in ("", "Bearer wrong"):
                assert call(method.upper(), path, Authorization=token)[0] == 401


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"prompt": "x", "agnet": "sh"}, "did you mean agent?"),
        ({"agent": "sh"}, "prompt is missing"),
        ({"prompt": "x", "agent": "sh"}, "no repository"),
        ({"prompt": "x", "agent": "sh", "repo": "/r", "base": "main"}, "git rev-parse"),
        ("{", "JSON"),
    ],
)
def test_a_bad_request_is_explained(call, body, words):
    status, text = call("POST", "/api/v1/jobs", body)
    assert status == 422
    assert words.lower() in json.loads(text)["error"]["message"].lower()


def test_an_oversized_request_is_refused_before_it_is_read(call):
    assert "64 MB" in call("POST", "/api/v1/jobs", Content_Length="65000000")[1]
