"""A fleet whose services, runners and machines are killed, frozen, cut off or out of room."""

import time
from pathlib import Path

import psutil
import pytest

from coding_jobs.doorbell import celery_app, queue_of, ring
from coding_jobs.store import Placement
from coding_jobs.testing import Hold, Run, Say
from coding_jobs_worker.fleet.late_work import try_to_occupy, unsent_mark
from tests.faults.conftest import LEASE
from tests.support.lab import eventually
from tests.support.machine import write_files
from tests.support.network import kill_at_once
from tests.support.programs import need


def count_aloud(first, last):
    return f"for n in $(seq {first} {last}); do echo line $n; sleep 0.001; done"


def numbers_in(text):
    return [int(line.rpartition(" ")[2]) for line in text.splitlines() if line.startswith("line ")]


def processes_in(lab, name, job_id):
    worktree = lab.machine(name).home.worktrees / lab.store.get(job_id).worktree_id
    return [each for each in psutil.process_iter(["cwd"]) if Path(each.info["cwd"] or "/").is_relative_to(worktree)]


def late_file(laptop, job_id, name):
    eventually(lambda: laptop.show(job_id)["late_commits"])
    ref = f"refs/coding-jobs/late/{job_id}/1"
    assert ref in laptop.cli("show", job_id).stdout
    return laptop.git("show", f"{ref}:{name}")


def test_killed_services_cost_no_event_no_slot_and_no_follower(lab, laptop, new_gate):
    gates = [new_gate() for _ in range(4)]
    steps = [f"{count_aloud(110 * n + 1, 110 * n + 110)}; {gate}" for n, gate in enumerate(gates)]
    talker = laptop.submit("; ".join([*steps, "echo 1 > one"]), on="a")
    other, queued = laptop.submit(gates[3], on="a"), laptop.submit("true", on="a")
    follower = laptop.spawn("logs", talker, "--follow")
    assert "line 1\n" in follower.stdout
    with lab.killed("a"):
        gates[0].open()
        gates[1].wait()
    with lab.killed("hub"):
        gates[1].open()
        gates[2].wait()
    lab.wait_for_worker("a")
    lab.redis_process().kill()
    gates[2].open()
    gates[3].wait(2)
    laptop.wait_for_line(talker, "line 440")
    assert laptop.show(queued)["status"] == "queued"
    gates[3].open()
    assert numbers_in(follower.stdout.read()) == list(range(2, 441))
    assert follower.wait() == 0
    assert [len(laptop.wait(job_id)["attempts"]) for job_id in (talker, other, queued)] == [1, 1, 1]
    assert [len(gate.visits()) for gate in gates] == [1, 1, 1, 2]
    assert numbers_in(laptop.log(talker)) == list(range(1, 441))


def test_a_burst_that_is_too_large_for_redis_reaches_a_follower(lab, laptop, new_gate):
    before, after = new_gate(), new_gate()
    burst = "for n in $(seq 9); do printf '%030000d\\nline %d\\n' 0 $n; sleep 0.05; done"
    job_id = laptop.submit(f"{before}; {burst}; {after}")
    before.wait()
    with lab.redis_frozen():
        before.open()
        after.wait()
    laptop.wait_for_line(job_id, "line 9")
    assert numbers_in(laptop.log(job_id)) == list(range(1, 10))


def test_without_redis_a_job_finishes_and_a_timeout_fires_and_both_report_later(lab, laptop, new_gate):
    lab.configure(f"lost_after = {LEASE}\n")
    gate, never = new_gate(), new_gate()
    finishing = laptop.submit(f"{gate}; echo 1 > one; echo done", on="a")
    slow = laptop.submit(f"echo 2 > two; {never}", on="b", timeout=4)
    gate.wait()
    never.wait()
    with lab.redis_frozen():
        lapses_at = time.monotonic() + LEASE + 3
        gate.open()
        eventually(
            lambda: not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] in gate.visits() + never.visits()]
        )
        eventually(lambda: time.monotonic() > lapses_at)
    assert laptop.wait(finishing)["result"] == "done"
    job = laptop.wait(slow, "timed_out")
    laptop.fetched(slow)
    assert laptop.committed(job, "two") == "2"


def test_a_machine_that_sleeps_is_out_of_contact_and_then_goes_on(lab, laptop, new_gate):
    job_id = laptop.submit(f"{(gate := new_gate())}; echo done", on="a")
    unwanted = laptop.submit(f"echo 1 > one; {(never := new_gate())}", on="a")
    gate.wait()
    never.wait()
    with lab.asleep("a"):
        eventually(lambda: laptop.show(job_id)["out_of_contact"])
        assert "a is out of contact" in laptop.cli("show", job_id).stdout
        assert "stops when that is back" in laptop.cli("cancel", unwanted, code=1).stderr
        assert laptop.show(job_id)["status"] == "running"
        gate.open()
    job = laptop.wait(job_id)
    assert (job["result"], job["out_of_contact"], len(gate.visits())) == ("done", False, 1)
    assert laptop.wait(unwanted, "cancelled")["changes"]["files"] == 1
    assert processes_in(lab, "a", unwanted) == []


@pytest.mark.parametrize("victim", ["runner", "machine"])
def test_a_dead_runner_leaves_no_process_and_a_job_that_resumes_elsewhere(lab, laptop, new_gate, victim):
    job_id = laptop.submit(f"echo 1 > one; setsid sleep 600 & {(gate := new_gate())}", on="a")
    gate.wait()
    runner, root = laptop.runner(job_id), laptop.show(job_id)["roots"][0]
    # What a git leaves that is killed in a checkpoint, in a fetch, and in the making of another job's worktree.
    copy, half_made = Path(root["git_dir"]), "worktrees/wt_000000000000"
    debris = dict.fromkeys([f"refs/heads/{root['branch']}.lock", f"{root['admin_dir']}/HEAD.lock"], "")
    debris |= {"refs/coding-jobs/fetching/0.lock": "", f"{half_made}/locked": "initializing\n"}
    debris |= {f"{half_made}/gitdir": "/gone/.git\n", f"{half_made}/commondir": "", f"{half_made}/HEAD": "0" * 40}
    write_files(copy, debris)
    if victim == "machine":
        with lab.powered_off("a"):
            pass
    else:
        runner.kill()
    job = laptop.wait(job_id, "orphaned")
    assert (job["reason"], job["warnings"], processes_in(lab, "a", job_id)) == ("runner_died", [], [])
    assert laptop.go_on(job_id, "cat one | tee two", on="b")["result"] == "1"
    assert laptop.go_on(job_id, "cat two", on="a")["result"] == "1"
    assert len(gate.visits()) == 1


def test_a_worker_that_is_cut_off_ends_the_agent_of_a_runner_that_died_with_its_keeper(lab, laptop, new_gate):
    job_id = laptop.submit(f"echo 1 > one; cd /; {(gate := new_gate())}", on="a")
    gate.wait()
    (agent,) = (runner := laptop.runner(job_id)).children()
    with lab.cut_off("a"):
        kill_at_once([runner.parent(), runner])
        eventually(lambda: not agent.is_running())
    assert laptop.wait(job_id, "orphaned")["changes"]["files"] == 1


def test_a_push_that_was_killed_before_its_files_were_in_place_is_made_again(lab):
    laptop = lab.client()
    laptop.commit({"new": "new\n"})
    source = laptop.wait(laptop.submit("true", on="a"))["roots"][0]["source"]
    repository = lab.hub.home.exchange / "repositories/ann" / source["id"]
    blob = laptop.git("rev-parse", "main:new")
    for path in (*repository.glob("refs/*/*"), repository / "objects" / blob[:2] / blob[2:]):
        path.unlink()
    assert laptop.wait(laptop.submit("cat new", on="b"))["result"] == "new"


def test_a_copy_of_a_session_that_arrives_late_does_not_replace_a_newer_one(lab, laptop, new_gate):
    job_id = laptop.submit(gate := new_gate())
    gate.wait()
    older, newer = (f"/jobs/{job_id}/sessions/{number:016x}" for number in (1, 2))
    for path in (newer, older):
        laptop.transport.request("PUT", path, path.encode(), {"attempt": 1})
    laptop.transport.download(newer, copy := laptop.folder / "session")
    assert copy.read_text() == newer


def test_a_silent_job_is_given_up_by_a_resume_or_after_lost_after_and_its_late_work_is_kept(lab, laptop, new_gate):
    gate, never = new_gate(), new_gate()
    resumed = laptop.submit(f"{gate}; echo late | tee one; {(passed := new_gate())}", on="a")
    forgotten = laptop.submit(f"echo early > two; {never}", on="a")
    passed.open()
    gate.wait()
    never.wait()
    with lab.cut_off("a"):
        gate.open()
        passed.wait()
        eventually(lambda: all(laptop.show(job_id)["out_of_contact"] for job_id in (resumed, forgotten)))
        successor = laptop.resume(resumed, "echo new > one", "--on", "b")
        assert laptop.show(forgotten)["status"] == "running"
        assert processes_in(lab, "a", forgotten)
        lab.configure(f"lost_after = {LEASE + 1}\n")
        given_up = [laptop.wait(job_id, "orphaned") for job_id in (resumed, forgotten)]
    assert (late_file(laptop, resumed, "one"), late_file(laptop, forgotten, "two")) == ("late", "early")
    assert processes_in(lab, "a", forgotten) == []
    for before in given_up:
        assert before["reason"] == "lost"
        assert laptop.show(before["id"]) | {"late_commits": []} == before
    laptop.fetched(successor["id"])
    assert laptop.committed(successor, "one") == "new"


def test_a_cut_off_failover_job_stops_before_its_successor_starts_from_the_checkpoint(lab, laptop, new_gate, tmp_path):
    first, second = new_gate(), new_gate()
    alone = f"exec 9> {tmp_path}/lock; flock -n 9 || exit 9"
    script = f"{alone}; if [ -e saved ]; then ls; else trap '' TERM; touch saved; {first}; touch unsaved; {second}; fi"
    job_id = lab.start_on("a", laptop, script, failover=True)
    eventually(lambda: laptop.show(job_id)["changes"]["files"])
    with lab.cut_off("a"):
        first.open()
        job = laptop.wait(job_id)
    assert ([each["worker"] for each in job["attempts"]], job["result"]) == (["a", "b"], "README.md\nsaved")
    assert late_file(laptop, job_id, "unsaved") == ""
    assert laptop.changed_files(job) == ["saved"]


def test_a_failover_job_goes_on_when_its_machine_shuts_down_with_the_time_that_it_has_left(lab, laptop, new_gate):
    job_id = lab.start_on("a", laptop, f"[ -e saved ] || {{ touch saved; {(gate := new_gate())}; }}", failover=True)
    gate.wait()
    eventually(lambda: laptop.show(job_id)["attempts"][0]["agent_seconds"])
    laptop.runner(job_id).terminate()
    assert len(laptop.wait(job_id)["attempts"]) == 2


def test_a_real_agent_fails_over_with_its_conversation_and_checkpoints_leave_its_index_and_branch(lab, laptop):
    need("claude", "bwrap")
    here, there = lab.machine("a").model, lab.machine("b").model
    here.script(Run("echo marmalade | tee notes.txt"), hold := Hold())
    there.script(Run("cat notes.txt > copy.txt"), Say("Carried on."))
    job_id = lab.start_on("a", laptop, "Remember the word quince.", failover=True, agent="claude-code")
    assert hold.reached.wait(60)
    root = laptop.show(job_id)["roots"][0]
    index, seen = Path(root["admin_dir"], "index"), lab.store.tail(job_id)[-1]["seq"]
    staged = index.read_bytes()
    eventually(lambda: sum(bool(e["data"].get("checkpoint")) for e in lab.store.tail(job_id) if e["seq"] > seen) >= 2)
    assert index.read_bytes() == staged
    assert laptop.git("status", "--short", cwd=root["path"]) == "?? notes.txt"
    assert laptop.git("rev-parse", root["branch"], cwd=root["path"]) == root["base"]
    session = laptop.show(job_id)["session_id"]
    with lab.powered_off("a"):
        job = laptop.wait(job_id)
    assert (job["worker"], job["session_id"], job["result"], job["warnings"]) == ("b", session, "Carried on.", [])
    assert all(word in there.requests[0].text for word in ("Remember the word quince.", "marmalade | tee"))
    laptop.fetched(job_id)
    assert laptop.committed(job, "copy.txt") == "marmalade"
    eventually(lambda: not list(lab.machine("a").home.job_logs.glob("*.unsent")))
    assert laptop.show(job_id)["late_commits"] == []


def test_a_worker_hears_of_jobs_again_after_its_connections_died_unnoticed_or_carried_nonsense(lab, laptop, new_gate):
    with lab.powered_off("hub"):
        lab.hub_host.forget_connections()
    job_id = laptop.submit(gate := new_gate(), on="a")
    gate.wait()
    for _ in range(2):
        ring(celery_app(lab.hub.home), Placement(job_id, "a", "again"))
    ring(celery_app(lab.hub.home), Placement(job_id, "b", "astray"))
    lab.store.redis.lpush(queue_of("a"), "not json")
    laptop.wait(laptop.submit("true", on="a"))
    gate.open()
    assert (len(laptop.wait(job_id)["attempts"]), len(gate.visits())) == (1, 1)


def test_with_the_memory_of_redis_full_new_jobs_are_refused_and_the_rest_can_be_read(lab, laptop, new_gate):
    job_id = laptop.submit(f"{(gate := new_gate())}; echo done")
    gate.wait()
    with lab.memory_full():
        assert "memory of Redis" in laptop.cli("start", "true", "--agent", "sh", code=1).stderr
        gate.open()
        eventually(lambda: not processes_in(lab, laptop.show(job_id)["worker"], job_id))
        assert laptop.json("list")[0]["id"] == job_id
        assert laptop.api.status()["jobs"]["running"] == 1
    assert laptop.wait(job_id)["result"] == "done"


def test_no_agent_starts_while_the_record_lacks_its_worktree(lab, laptop, new_gate):
    lab.hub.api.tell_worker("a", "drain", {})
    job = lab.store.get(laptop.submit(gate := new_gate(), on="a"))
    gate.open()
    with try_to_occupy(home := lab.machine("a").home, job.worktree_id) as lock:
        lab.hub.api.tell_worker("a", "drain", {"undo": True})
        eventually(lambda: lab.store.get(job.id).phase)
        with lab.memory_full():
            lock.close()
            eventually(lambda: unsent_mark(home, job.worktree_id).exists() and job.id in lab.store.out_of_contact())
            assert gate.visits() == []
    assert laptop.wait(job.id)["worktree_path"] == gate.visits()[0]


def test_with_the_dispatchers_disk_full_new_jobs_are_refused_and_running_ones_lose_nothing(lab, laptop, new_gate):
    gates = [new_gate() for _ in range(3)]
    early, middle = (laptop.submit(f"{gate}; echo 1 > one", on="a") for gate in gates[:2])
    late = laptop.submit(f"{gates[2]}; {count_aloud(1, 120)}; echo 1 > one", on="b")
    queued = laptop.submit("true", on="a")
    for gate in gates:
        gate.wait()
    with lab.disk_full("hub", free=50_000_000):
        assert "disk is full" in laptop.cli("start", "true", "--agent", "sh", code=1).stderr
        gates[0].open()
        laptop.wait(early)
        assert "disk is full" in laptop.show(queued)["waiting_for"]
    with lab.disk_full("hub"):
        with lab.killed("hub"):
            pass
        lab.dispatcher.wait_until(lab.is_listening)
    with lab.disk_full("hub", free=10_000_000):
        gates[1].open()
        eventually(lambda: "disk is full" in " ".join(laptop.show(middle)["tail"]))
        redis = lab.redis_process()
        with lab.disk_full("hub"):
            gates[2].open()
            eventually(lambda: not redis.is_running() or redis.status() == psutil.STATUS_ZOMBIE)
            assert "disk is full" in laptop.cli("start", "true", "--agent", "sh", code=3).stderr
    laptop.wait(queued)
    for job in map(laptop.wait, (middle, late)):
        laptop.fetched(job["id"])
        assert laptop.committed(job, "one") == "1"
    assert numbers_in(laptop.log(late)) == list(range(1, 121))


def test_with_a_workers_disk_full_it_takes_no_job_and_work_that_it_could_not_save_is_resumed(lab, laptop, new_gate):
    job_id = lab.start_on("a", laptop, f"echo 1 > one; {(gate := new_gate())}")
    gate.wait()
    with lab.disk_full("a"):
        gate.open()
        assert "still in" in laptop.wait(job_id, "failed")["error"]
        with lab.killed("a"):
            pass
        lab.workers["a"].wait_until(lambda: lab.store.workers()[0].pid == lab.workers["a"].process.pid)
        eventually(lambda: "MB free" in str(lab.store.workers()[0].problem))
        assert laptop.wait(laptop.submit("true"))["worker"] == "b"
    assert laptop.go_on(job_id, "cat one", on="a")["result"] == "1"
