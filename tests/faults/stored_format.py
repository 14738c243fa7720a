"""An installation's data as one archive that any Redis can load. `python -m tests.faults.stored_format` makes one."""

import fcntl
import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from coding_jobs.models import FORMAT_VERSION
from coding_jobs.store import Store
from coding_jobs.testing import Ask, Say, ScriptedModel
from coding_jobs_cli.redis_server import configure_redis
from tests.support.fleet import Fleet, relink
from tests.support.network import kill_at_once
from tests.support.receiver import Receiver
from tests.support.waiting import until

ARCHIVES = Path(__file__).with_name("formats")
PLACE = Path("/var/tmp/coding-jobs-stored-format")  # records and sealed plans hold whole paths
_NOT_DATA = ("*.sock", "*.log", "*.lock", "*.sample", "stack.json", "link.json", "redis", "caches", "config.toml")
_READERS = {
    "string": lambda redis, key: [["SET", key, redis.get(key)]],
    "hash": lambda redis, key: [["HSET", key, *(word for pair in redis.hgetall(key).items() for word in pair)]],
    "list": lambda redis, key: [["RPUSH", key, *redis.lrange(key, 0, -1)]],
    "set": lambda redis, key: [["SADD", key, *sorted(redis.smembers(key))]],
    "zset": lambda redis, key: [["ZADD", key, at, name] for name, at in redis.zrange(key, 0, -1, withscores=True)],
    "stream": lambda redis, key: [
        ["XADD", key, at, *(word for pair in fields.items() for word in pair)] for at, fields in redis.xrange(key)
    ],
}


@contextmanager
def the_place():
    with PLACE.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(PLACE, ignore_errors=True)
        PLACE.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(PLACE)


@contextmanager
def only_redis(home):
    with subprocess.Popen(configure_redis(home), stdout=subprocess.DEVNULL) as server:
        try:
            until(lambda: home.redis_socket.exists())
            (store := Store(home.redis_url())).wait_until_up()
            yield store.redis
        finally:
            server.terminate()


def channel(receiver):
    return f'notify.hook = {{ webhook = "{receiver.url}/", secret = "bWFkZSB1cCBmb3IgYSB0ZXN0" }}\n'


def _use_as_fleet(fleet):
    fleet.worker("box")
    fleet.hub.configure("suspend_after = 1\n")
    ann = fleet.client("ann", "member")
    fleet.model.script(Ask("Which colour?"), Say("I wait."))
    jobs = {
        "travelled": ann.run("seq 1 3; echo 1 > one", "--on", "box", "--key", "once")["id"],
        "waiting": ann.start("Paint the quince.", "--on", "box", agent="codex"),
    }
    until(lambda: ann.show(jobs["waiting"])["attempts"] and not fleet.hub.store.held_by("box"))
    fleet.workers["box"].kill()
    fleet.hub.api.tell_worker("box", "scale", {"slots": 0})
    jobs["queued for a worker"] = ann.start("cat one", "--on", "box", "--after", jobs["travelled"])
    fleet.dispatcher.kill()
    fleet.hub.cli("leave")
    fleet.hub.cli("down")
    relink(fleet.hub)
    return jobs, ann.token


def _use_alone(machine, receiver):
    machine.env = {name: machine.env[name] for name in ("HOME", "CODING_JOBS_HOME", "LANG")}
    machine.env |= {"PATH": "/usr/bin:/bin", "CODING_JOBS_ORIGIN": "chat"}
    machine.configure(f"max_concurrent = 1\n{channel(receiver)}")
    receiver.answers["/"] += [(503, {}, "")] * 100
    long_log = "for n in $(seq 80); do echo line $n; sleep 0.01; done; echo 1 > one"
    options = ("--env", "WORD", "--verify", "test -f one", "--notify", "hook")
    jobs = {
        "succeeded": machine.run(long_log, *options, env={"WORD": "sealed-value"})["id"],
        "merged": machine.run("echo 2 > two")["id"],
        "failed": machine.run("exit 3", status="failed")["id"],
        "timed_out": machine.run("sleep 600", "--timeout", 1, status="timed_out")["id"],
    }
    machine.cli("secret", "set", "word", input="a stored secret")
    machine.cli("merge", jobs["merged"])
    for status in ("orphaned", "cancelled", "running"):
        jobs[status] = machine.start(f"echo x > {status}; echo up; sleep 600")
        machine.wait_for_line(jobs[status], "up")
        if status != "running":
            machine.runner(jobs[status]).kill() if status == "orphaned" else machine.cli("cancel", jobs[status])
            machine.wait(jobs[status], status)
    jobs["queued"] = machine.start("cat one", "--after", jobs["succeeded"])
    machine.cli("schedule", "add", "yearly", "cat two", "--agent", "sh", "--cron", "0 0 1 1 *", "--tz", "Europe/Paris")
    machine.cli("schedule", "pause", "yearly")
    return jobs


def _commands(redis):
    """Celery's own keys are left out."""
    for key in sorted(redis.keys("cj:*")):
        yield from _READERS[redis.type(key)](redis, key)
        yield from [["EXPIRE", key, seconds]] if (seconds := redis.ttl(key)) > 0 else []


def make():
    with the_place(), ScriptedModel() as model, Receiver() as receiver:
        fleet = Fleet(PLACE, model, "--tls")
        try:
            jobs, token = _use_as_fleet(fleet)
            jobs |= _use_alone(machine := fleet.hub, receiver)
            told = {
                "home": str(machine.home.data),
                "token": token,
                "jobs": {name: machine.show(job_id) for name, job_id in jobs.items()},
                "logs": {job_id: list(machine.api.events(job_id, follow=False)) for job_id in jobs.values()},
                "schedules": machine.api.schedules(),
                "notices": machine.api.notices(),
                "tokens": machine.api.tokens(),
                "actions": list(machine.api.actions(500)),
            }
            keeper = machine.runner(jobs["running"]).parent()
            machine.cli("down")
            kill_at_once([keeper, *keeper.children(recursive=True)])
            with only_redis(machine.home) as redis:
                (PLACE / "redis.json").write_text(json.dumps(list(_commands(redis))))
            (PLACE / "told.json").write_text(json.dumps(told))
            kept = ["redis.json", "told.json", *(f"{machine.folder.name}/{name}" for name in ("jobs", "repo"))]
            options = ["--owner=0", "--group=0", "--numeric-owner", *(f"--exclude={name}" for name in _NOT_DATA)]
            archive = ARCHIVES / f"{FORMAT_VERSION}.tar.gz"
            subprocess.run(["tar", "-czf", archive, "-C", PLACE, *options, *kept], check=True)
        finally:
            fleet.close()
    print(archive)


if __name__ == "__main__":
    make()
