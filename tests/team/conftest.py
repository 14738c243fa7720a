import itertools
import json
from http.client import HTTPConnection
from typing import NamedTuple

import pytest

from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.sending import send_sources
from coding_jobs.sources import Sources
from coding_jobs.testing import ScriptedModel
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.keyring import Keyring
from tests.support.fleet import Fleet
from tests.support.programs import need

_NUMBERS = itertools.count()


class Answer(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Team(Fleet):
    """A dispatcher without TLS. The shared one has the worker w, on the machine `box`."""

    def user(self, name, access="member", repos=()):
        """No two tests share a user."""
        machine = self.client(user := f"{name}{next(_NUMBERS)}", access, repos)
        machine.user = user
        return machine

    def configure_worker(self, lines, agent, mode, scripted_agents=True):
        self.box.configure(lines, scripted_agents)
        self.workers["w"].wait_until(
            lambda: self.hub.api.workers()[0]["agents"].get(agent, {}).get("needs", {}).get("mode") == mode
        )

    @property
    def keyring(self):
        return Keyring(self.hub.store, Vault(self.hub.home))

    def spec(self, user, prompt, agent="confined", **options):
        """The body that the user's client would send, once it has sent the code. This spares a CLI's start."""
        if not hasattr(user, "sources"):
            sources = Sources({"repo": str(user.repo)})
            send_sources(Remote(user.transport, user.user), sources, {})
            user.sources = sources.described
        submitter = {
            "sources": user.sources,
            "machine": user.home.machine_id,
            "environment": {},
            **options.pop("submitter", {}),
        }
        return {"prompt": prompt, "agent": agent, "submitter": submitter, **options}

    def try_to_start(self, user, prompt, **options):
        return self.call(user.token, "POST", "/jobs", self.spec(user, prompt, **options))

    def start(self, user, prompt, **options):
        answer = self.try_to_start(user, prompt, **options)
        assert answer.status == 201, answer.text
        return answer.json["id"]

    def send(self, token, method, path, body=None, headers=None):
        """The response, whose body is yet to be read."""
        connection = HTTPConnection(self.url.partition("://")[2], timeout=60)
        headers = {"Content-Type": "application/json", "Connection": "close", **(headers or {})}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, path, body if body is None or isinstance(body, bytes) else json.dumps(body), headers)
        return connection.getresponse()

    def document(self):
        with self.send(self.hub.home.secret("api-token"), "GET", "/openapi.json") as response:
            return json.load(response)

    def call(self, token, method, path, body=None, headers=None):
        with self.send(token, method, f"/api/v1{path}", body, headers) as response:
            return Answer(response.status, response.read().decode(errors="replace"))


@pytest.fixture(scope="session")
def shared_team(playground):
    need("bwrap")
    with ScriptedModel() as model:
        team = Team(playground, model)
        try:
            team.box = team.worker("w", "--slots", "2").machine
            yield team
        finally:
            team.close()


@pytest.fixture
def team(shared_team):
    yield shared_team
    shared_team.cancel_everything()
    shared_team.model.script()
    shared_team.model.intercept = lambda request: None
    shared_team.model.set_up_agents(shared_team.box.user_home)
    shared_team.model.requests.clear()
    shared_team.hub.configure()
    shared_team.configure_worker("", "confined", "technical_user")
    shared_team.hub.api.tell_worker("w", "scale", {"slots": 2})
