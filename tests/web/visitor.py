"""A browser's requests without the browser."""

import json
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from coding_jobs.link import Link
from coding_jobs.trust import tls_context
from tests.web.browser import sign_in_link


class Visitor:
    def __init__(self, machine, *options):
        self.link = urlsplit(sign_in_link(machine, *options))
        self.origin = f"{self.link.scheme}://{self.link.netloc}"
        self._tls = tls_context(machine.home, Link.of(machine.home)) if self.link.scheme == "https" else None
        self.cookie = ""
        self.set_cookie = self.send("GET", f"/sign-in?{self.link.query}").headers["set-cookie"]
        self.cookie = self.set_cookie.partition(";")[0]

    def open(self, method, path, body=None, **headers):
        """A header that is None is left out."""
        place = self.link.netloc
        connection = HTTPSConnection(place, context=self._tls) if self._tls else HTTPConnection(place)
        usual = {"Cookie": self.cookie, "Origin": self.origin, "Content-Type": "application/json"}
        headers = usual | {name.replace("_", "-"): value for name, value in headers.items()}
        given = {name: value for name, value in headers.items() if value is not None}
        connection.request(method, path, None if body is None else json.dumps(body), given)
        return connection.getresponse()

    def send(self, *request, **headers):
        response = self.open(*request, **headers)
        response.text = response.read().decode()
        return response

    def api(self, path, body=None, status=None):
        response = self.send("GET" if body is None else "POST", f"/api/v1{path}", body)
        assert response.status == status if status else response.status < 300, response.text
        return json.loads(response.text)["error"]["message"] if status else json.loads(response.text)

    def errand(self, action, *ids, on_line=lambda line: None):
        errand_id, news = self.api("/errands", {"action": action, "ids": ids})["id"], {"next": "0", "outcome": None}
        while not news["outcome"]:
            news = self.api(f"/errands/{errand_id}?after={news['next']}")
            for line in news["lines"]:
                on_line(line)
        return news["outcome"]


def next_event(stream, name):
    while (line := stream.readline()) != f"event: {name}\n".encode():
        assert line, "the stream has ended"
    return json.loads(stream.readline().removeprefix(b"data: "))
