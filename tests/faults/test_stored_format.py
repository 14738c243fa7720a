"""What each release stored must open in every later one. A released format's archive is never made again."""

import json
import subprocess
from pathlib import Path

import pytest

from coding_jobs.home import Home
from coding_jobs.link import Link
from coding_jobs.models import FORMAT_VERSION
from coding_jobs.testing import Say
from tests.faults.stored_format import ARCHIVES, PLACE, channel, only_redis, the_place
from tests.support.fleet import Fleet, relink
from tests.support.machine import Machine
from tests.support.programs import need
from tests.support.receiver import Receiver
from tests.support.waiting import until


def assert_still_says(now, then, where=""):
    """A later release may say more."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_still_says(now[name], value, f"{where}.{name}")
    elif isinstance(then, list):
        for position, pair in enumerate(zip(now[: len(then)], then, strict=True)):
            assert_still_says(*pair, f"{where}[{position}]")
    else:
        assert now == then, where


class FleetAround(Fleet):
    def __init__(self, hub, *arguments):
        self._given = [hub]
        super().__init__(*arguments)

    def _machine(self, settings=""):
        return self._given.pop() if self._given else super()._machine(settings)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def opened(request, playground, model):
    """The machine, and what its API said when the archive was made."""
    with the_place():
        subprocess.run(["tar", "-xzf", ARCHIVES / f"{request.param}.tar.gz", "--no-same-owner"], cwd=PLACE, check=True)
        told = json.loads((PLACE / "told.json").read_text())
        with only_redis(Home.at(Path(told["home"]))) as redis:
            for command in json.loads((PLACE / "redis.json").read_text()):
                redis.execute_command(*command)
        machine = Machine(playground, model, Path(told["home"]))
        try:
            yield machine, told
        finally:
            machine.cli("down", code=None)


def read_and_use_alone(machine, told, ids):
    machine.cli("up")
    for job in told["jobs"].values():
        if job["finished_at"]:
            assert_still_says(machine.show(job["id"]), job)
        assert_still_says(list(machine.api.events(job["id"], follow=False)), told["logs"][job["id"]])
    assert_still_says(machine.api.notices(), [{**each, "undelivered": {}} for each in told["notices"]])
    assert_still_says(machine.api.schedules(), told["schedules"])
    assert_still_says(machine.api.tokens(), told["tokens"])
    assert_still_says(list(machine.api.actions(500)), told["actions"])
    assert machine.changed_files(machine.wait(ids["running"], "orphaned")) == ["running"]
    assert machine.wait(ids["queued"])["result"] == "1"
    assert machine.resume(ids["succeeded"], "cat one; echo ${#WORD} ${#SECRET}")["result"] == "1\n12 15"
    assert machine.wait(machine.cli("schedule", "run", "yearly").stdout.strip())["result"] == "2"


def use_as_fleet(fleet, told, ids):
    ann = fleet.client()
    Link(fleet.url, told["token"]).save(ann.home)
    relink(ann)
    fleet.model.script(Say("Painted."))
    fleet.worker("other", "--label", "box")
    assert ann.wait(ids["queued for a worker"])["result"] == "1"
    assert ann.resume(ids["travelled"], "cat one")["result"] == "1"
    assert ann.start("true", "--key", "once") == ids["travelled"]
    ann.cli("answer", ids["waiting"], "Ochre")
    job = ann.wait(ids["waiting"])
    assert (job["session_id"], job["warnings"]) == (told["jobs"]["waiting"]["session_id"], [])
    assert all(words in fleet.model.requests[0].text for words in ("Paint the quince.", "Ochre"))


def test_stored_data_is_read_whole_and_works_on_and_a_newer_format_is_refused(opened, playground, model):
    need("codex", "bwrap")
    machine, told = opened
    ids = {name: job["id"] for name, job in told["jobs"].items()}
    with Receiver() as receiver:
        machine.configure(channel(receiver) + 'agents.sh.extra_env.SECRET = "${secret:word}"\n')
        read_and_use_alone(machine, told, ids)
        assert receiver.wait_for("/")[0].json["data"]["job_id"] == ids["succeeded"]
    machine.configure()
    fleet = FleetAround(machine, playground, model, "--tls")
    try:
        use_as_fleet(fleet, told, ids)
        machine.store.redis.set("cj:format", FORMAT_VERSION + 1)
        for service in (fleet.workers["other"], fleet.dispatcher):
            if service is fleet.dispatcher:
                service.kill()
                service.start()
            assert until(service.process.poll) == 1
            assert service.log.read_text().endswith("which this version cannot read; upgrade coding-jobs.\n")
    finally:
        fleet.close()
