import shutil
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from coding_jobs.errors import Refused
from tests.support.programs import PATH
from tests.support.receiver import Receiver
from tests.support.waiting import until


@pytest.fixture
def machine(machine):
    yield machine
    for schedule in machine.api.schedules():
        machine.api.remove_schedule(schedule["name"])


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def add(machine, prompt, *arguments, name="nightly", **options):
    return machine.json("schedule", "add", name, prompt, "--agent", "sh", *arguments, **options)


def schedule(machine):
    (only,) = machine.api.schedules()
    return only


def jobs(machine):
    return [job for job in machine.api.jobs() if job["repo"].startswith(str(machine.folder))]


def run_with(machine, status, count=1):
    """The latest run, once it has this status and there have been `count`."""
    return until(lambda: len(runs := schedule(machine)["runs"]) >= count and runs[0]["status"] == status and runs[0])


def sleep_through(machine, hours=1):
    """What the scheduler finds when the machine wakes up."""
    due = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=hours)
    machine.store.change_schedule("local:nightly", lambda record: setattr(record, "next_run_at", due))


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def test_a_run_starts_from_the_followed_branch_with_the_settings_of_that_moment(machine):
    secret = {"DEPLOY": "sealed-value-1", "UNRELATED": "unneeded-value"}
    arguments = ("--cron", "30 2 1 1 *", "--tz", "asia/tokyo", "--env", "DEPLOY", "--agent", "sh")
    prompt = 'echo "$DEPLOY $UNRELATED" | rev > seen'
    said = machine.cli("schedule", "add", "Nightly", prompt, *arguments, env=secret).stdout
    assert f"nightly follows main in {machine.repo}, and first runs at " in said
    assert "-01-01 02:30 JST" in said
    assert jobs(machine) == []

    tip = machine.commit({".coding-jobs.toml": 'timeout = "7m"\n'})
    machine.git("switch", "--quiet", "--create", "elsewhere")
    machine.commit({"other": ""})
    sleep_through(machine)
    job = machine.show(run_with(machine, "succeeded")["job_ids"][0])
    assert (job["base"], job["roots"][0]["target"], job["timeout"], job["name"]) == (tip, "main", 420, "nightly")
    assert machine.committed(job, "seen")[::-1] == "sealed-value-1"
    stored = b"".join(file.read_bytes() for file in (machine.home.state / "redis").rglob("*") if file.is_file())
    assert b"nightly" in stored and b"sealed-value-1" not in stored
    listed = machine.cli("schedule", "list").stdout
    assert "-01-01 02:30 JST" in listed and f"succeeded {job['id']}" in listed


def test_one_time_fires_by_the_clock_with_all_its_roots_and_candidates(machine):
    machine.make_repo("library")
    add(machine, "ls > repo/seen", "--at", "+1s", "--root", "lib=../library", "--best-of", "2")
    run = run_with(machine, "succeeded")
    assert sorted(run["job_ids"]) == sorted(job["id"] for job in jobs(machine))
    assert [[root["name"] for root in job["roots"]] for job in jobs(machine)] == [["repo", "lib"]] * 2
    assert min(job["created_at"] for job in jobs(machine))[:19] >= run["due_at"][:19]
    assert (schedule(machine)["state"], schedule(machine)["next_run_at"]) == ("finished", None)
    assert "has passed" in machine.cli("schedule", "resume", "nightly", code=1).stderr


def test_due_times_are_skipped_while_the_last_run_is_unfinished(machine):
    add(machine, until_exists(machine.folder / "go"), "--every", "1s")
    first = run_with(machine, "unfinished")
    until(lambda: schedule(machine)["skipped"])
    assert first["job_ids"][0] in machine.cli("schedule", "run", "nightly", code=1).stderr
    assert len(jobs(machine)) == 1
    (machine.folder / "go").touch()
    until(lambda: len(jobs(machine)) > 1)


def test_pause_run_resume_and_remove(machine):
    add(machine, "true", "--every", "1h")
    paused = machine.json("schedule", "pause", "nightly")
    assert (paused["state"], paused["next_run_at"]) == ("paused", None)
    job = machine.wait(machine.json("schedule", "run", "NIGHTLY")["id"])
    assert run_with(machine, "succeeded")["job_ids"] == [job["id"]]
    assert machine.store.schedules_to_look_at(float("inf")) == []
    assert machine.json("schedule", "resume", "nightly")["next_run_at"] > job["created_at"]
    assert "did you mean nightly" in machine.cli("schedule", "remove", "nighty", code=2).stderr
    machine.json("schedule", "remove", "nightly")
    assert machine.json("schedule", "list") == []
    assert machine.store.redis.keys("cj:schedules*") == []


def test_five_failures_in_a_row_pause_it_with_a_notice(machine, receiver):
    origin = f"chat-{machine.folder.name}"
    hook = f'{{ webhook = "{receiver.url}/${{env:HOOK}}", secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0" }}'
    machine.configure(f'notify.clock = {hook}\ndefault_notify = ["clock"]\n')
    add(machine, f"test -e {machine.folder}/fine", "--every", "1h", env={"CODING_JOBS_ORIGIN": origin, "HOOK": "h"})
    away = machine.repo.with_name("away")

    def refuse():
        machine.repo.rename(away)
        with pytest.raises(Refused, match="is not a folder"):
            machine.api.tell_schedule("nightly", "run")
        away.rename(machine.repo)

    refuse()
    (machine.folder / "fine").touch()
    assert machine.api.tell_schedule("nightly", "run")["origin"] == origin
    run_with(machine, "succeeded")
    (machine.folder / "fine").unlink()
    for _ in range(4):
        refuse()
    assert (schedule(machine)["state"], schedule(machine)["failures"]) == ("active", 4)
    assert "is not a folder" in machine.cli("schedule", "list").stderr
    sleep_through(machine)
    run_with(machine, "failed")
    assert (schedule(machine)["state"], schedule(machine)["next_run_at"]) == ("paused", None)
    (notice,) = [notice for notice in machine.api.notices(origin) if notice["kind"] == "schedule"]
    assert "5 failures" in notice["summary"]
    assert notice["next_command"] == "coding-jobs schedule resume nightly"
    until(lambda: any(notice["id"].encode() in post.body for post in receiver.at("/h")))
    assert machine.api.tell_schedule("nightly", "resume")["failures"] == 0


def test_one_time_whose_job_is_refused_says_so(machine):
    origin = f"chat-{machine.folder.name}"
    machine.git("branch", "gone")
    add(machine, "true", "--at", "+1h", "--base", "gone", env={"CODING_JOBS_ORIGIN": origin})
    machine.git("branch", "--delete", "gone")
    machine.store.change_schedule("local:nightly", lambda record: setattr(record, "at", record.created_at))
    machine.store.change_schedule("local:nightly", lambda record: setattr(record, "next_run_at", record.at))
    (notice,) = until(lambda: machine.api.notices(origin))
    assert "could not start its job. 'gone' is not a commit" in notice["summary"]


@pytest.mark.parametrize(
    ("name", "arguments", "code", "complaint"),
    [
        ("a", ["--cron", "61 * * * *"], 2, "bad minute"),
        ("a b", ["--every", "1h"], 2, "letters, digits"),
        ("a", ["--every", "1h", "--agent", "codx"], 2, "did you mean codex"),
        ("a", ["--every", "1h", "--agent", "codex"], 1, "not logged in"),
        ("a", ["--every", "1h", "--agent", "sh", "--permission-level", "full"], 1, "only while you watch"),
        ("a", ["--every", "1h", "--agent", "sh", "--env", "UNSET"], 2, "not set"),
        ("a", ["--every", "1h", "--agent", "sh", "--branch", "b"], 2, "branch of its own"),
    ],
)
def test_a_bad_schedule_is_refused_at_once(machine, name, arguments, code, complaint):
    machine.configure('agents.codex.binary = "/bin/true"\n', scripted_agents=False)
    shutil.rmtree(machine.user_home / ".codex", ignore_errors=True)
    said = machine.cli("schedule", "add", name, "true", *arguments, code=code).stderr
    assert complaint in said
    assert machine.api.schedules() == jobs(machine) == []


def test_a_name_is_taken_once(machine):
    first = add(machine, "true", "--every", "1h")
    again = machine.cli("schedule", "add", "nightly", "false", "--agent", "sh", "--every", "2h", code=1)
    assert "already a schedule" in again.stderr
    assert schedule(machine) == first


def test_each_due_time_fires_once_when_services_are_killed_in_the_middle(own_machine):
    machine = own_machine
    held, go, git = machine.folder / "held", machine.folder / "go", machine.folder / "bin/git"
    git.parent.mkdir()
    # The first git call of a firing, which has none of the test's variables, waits for the test.
    git.write_text(
        f'#!/bin/sh\nif [ -z "$BY_HAND" ] && [ ! -e {go} ]; then echo $PPID > {held}.new; mv {held}.new {held}\n'
        f'{until_exists(go)}; fi\nexec {shutil.which("git")} "$@"\n'
    )
    git.chmod(0o755)
    add(machine, "true", "--every", "1h", env={"PATH": f"{git.parent}:{PATH}", "BY_HAND": "1"})
    services = [machine.service("dispatcher"), machine.service("redis")]
    sleep_through(machine, hours=5)
    until(held.exists)
    survivor = psutil.Process(int(held.read_text()))
    held.unlink()
    for service in services:
        service.kill()
    until(held.exists)  # now the old dispatcher's firing races with the new one's
    go.touch()
    run = run_with(machine, "succeeded")
    until(lambda: not survivor.is_running() or survivor.status() == psutil.STATUS_ZOMBIE)
    assert [job["id"] for job in jobs(machine)] == run["job_ids"]

    # As if it had died between the job's submission and the note of it.
    machine.repo.rename(machine.folder / "away")
    machine.repo = machine.folder
    machine.store.change_schedule("local:nightly", lambda record: setattr(record.runs[0], "status", "starting"))
    assert run_with(machine, "succeeded") == run
    assert (len(schedule(machine)["runs"]), schedule(machine)["skipped"]) == (1, 0)


def test_downtime_is_made_up_for_by_one_run_also_if_the_last_one_ended_meanwhile(own_machine):
    machine, go = own_machine, own_machine.folder / "go"
    add(machine, f"echo started; {until_exists(go)}", "--every", "1h")
    machine.wait_for_line(machine.api.tell_schedule("nightly", "run")["id"], "started")
    dispatcher = machine.service("dispatcher")
    dispatcher.suspend()
    sleep_through(machine, hours=30)
    dispatcher.kill()
    until(lambda: machine.service("dispatcher") != dispatcher)
    go.touch()
    run_with(machine, "succeeded", count=2)
    assert len(jobs(machine)) == 2
    assert datetime.fromisoformat(schedule(machine)["next_run_at"]) > datetime.now(UTC)
