"""The life of a job, with a shell as its agent."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import need, path_without
from tests.support.waiting import until

INTERFACE_FIELDS = (
    "id status reason waiting_for agent prompt repo base branch commit worktree_id worktree_path session_id worker "
    "result error usage changes verify parent_id resumed_from created_at started_at finished_at tail"
)


def test_the_work_is_a_commit_on_the_jobs_branch_and_the_checkout_is_untouched(machine):
    head, index = machine.git("rev-parse", "HEAD"), (machine.repo / ".git/index").read_bytes()
    started = machine.cli("start", "echo new > new.txt; rm README.md; echo answer", "--agent", "sh")
    assert started.stderr == ""
    job = machine.wait(started.stdout.removesuffix("\n"))
    assert set(INTERFACE_FIELDS.split()) <= set(machine.json("show", job["id"]))
    assert (job["result"], job["base"], job["repo"]) == ("answer", head, str(machine.repo))
    assert job["branch"].startswith("cj/")
    assert machine.git("diff", "--name-status", head, job["branch"]) == "D\tREADME.md\nA\tnew.txt"
    assert (machine.git("rev-parse", "HEAD"), (machine.repo / ".git/index").read_bytes()) == (head, index)
    assert sorted(path.name for path in machine.repo.iterdir()) == [".git", "README.md"]


def test_a_failing_command_fails_the_job_and_keeps_its_work(machine):
    job = machine.run("echo x > x.txt; echo 'no luck' >&2; exit 7", status="failed")
    assert (job["reason"], job["exit_code"]) == ("exit_code", 7)
    assert "no luck" in job["error"]
    assert machine.changed_files(job) == ["x.txt"]
    assert "failed" in machine.cli("wait", job["id"], code=1).stdout


def test_a_timeout_stops_the_job_and_keeps_its_work(machine):
    job = machine.run("echo x > x.txt; sleep 600", "--timeout", "2s", status="timed_out")
    assert machine.changed_files(job) == ["x.txt"]
    assert machine.resume(job["id"], "cat x.txt")["result"] == "x"


def test_timeouts_come_from_flag_variable_repository_and_config_in_that_order(machine):
    def timeout(*arguments, **options):
        return machine.run("true", *arguments, **options)["timeout"]

    assert timeout() == 3600
    assert machine.json("run", "true", "--agent", "sh")["timeout"] == 900
    machine.configure('timeout = "2h"\n')
    assert timeout() == 7200
    (machine.repo / ".coding-jobs.toml").write_text('timeout = "3h"\n')
    assert timeout() == 10800
    assert timeout(env={"CODING_JOBS_TIMEOUT": "4h"}) == 14400
    assert timeout("--timeout", "90", env={"CODING_JOBS_TIMEOUT": "4h"}) == 90


def test_a_follow_up_keeps_the_repository_settings_and_variables_of_its_first_job(machine):
    (machine.repo / ".coding-jobs.toml").write_text('timeout = "3h"\n')
    first = machine.run("true", "--env", "N", env={"N": "1"})
    (machine.repo / ".coding-jobs.toml").write_text("broken")
    job = machine.resume(first["id"], "echo $N")
    assert (job["timeout"], job["result"]) == (10800, "1")


def test_slots_are_respected_priorities_decide_and_show_says_why_a_job_waits(machine):
    machine.configure("max_concurrent = 1\n")
    order = machine.folder / "order"
    blocker = machine.start("echo up; sleep 600")
    machine.wait_for_line(blocker, "up")
    names = ["low", "normal", "high", "normal"]
    jobs = [machine.start(f"echo {name}{n} >> {order}", "--priority", name) for n, name in enumerate(names)]
    assert "1 of 1 are busy (max_concurrent), and 3 queued jobs are ahead" in machine.cli("show", jobs[0]).stdout
    assert [job["id"] for job in machine.json("list", "--status", "QUEUED")] == jobs[::-1]
    machine.cli("cancel", blocker)
    assert len(machine.json("wait", *jobs)) == 4
    assert order.read_text().split() == ["high2", "normal1", "normal3", "low0"]


def test_the_same_key_never_starts_twice(machine):
    marks = machine.folder / "marks"
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: machine.start(f"echo x >> {marks}", "--key", str(marks)), range(6)))
    (job_id,) = ids
    machine.wait(job_id)
    assert machine.start(f"echo x >> {marks}", "--key", str(marks)) == job_id
    assert marks.read_text() == "x\n"


def test_a_queued_job_is_cancelled_at_once_and_never_runs(machine):
    machine.configure("max_concurrent = 1\n")
    blocker, queued = machine.start("sleep 600"), machine.start(f"touch {machine.folder}/ran")
    assert machine.json("cancel", queued)["status"] == "cancelled"
    machine.cli("cancel", blocker)
    machine.run("true")
    assert not (machine.folder / "ran").exists()
    machine.resume(queued)
    assert (machine.folder / "ran").exists()


def test_a_job_is_cancelled_while_its_worktree_is_prepared_and_can_be_resumed(machine):
    machine.commit({".gitattributes": "slow.txt filter=slow\n", "slow.txt": "content\n"})
    # It outlives git and holds git's pipes, so git is dead for a while before anyone waits for it.
    machine.git("config", "filter.slow.smudge", f"trap '' TERM; touch {machine.folder}/checking-out; sleep 600")
    job_id = machine.start(f"touch {machine.folder}/ran")
    until((machine.folder / "checking-out").exists)
    job = machine.json("cancel", job_id)
    assert (job["status"], job["commit"]) == ("cancelled", None)
    assert machine.processes_of(job_id) == []
    machine.git("config", "--unset", "filter.slow.smudge")
    job = machine.resume(job_id, "cat slow.txt")
    assert (job["result"], job["changes"]["files"]) == ("content", 0)
    assert not (machine.folder / "ran").exists()


def test_a_cancel_during_the_checkpoint_loses_nothing(machine):
    machine.commit({".gitattributes": "*.dat filter=slow\n"})
    wait_for_go = f"touch {machine.folder}/saving; until [ -e {machine.folder}/go ]; do sleep 0.02; done; cat"
    machine.git("config", "filter.slow.clean", wait_for_go)
    job_id = machine.start("echo data > a.dat")
    until((machine.folder / "saving").exists)
    machine.api.cancel(job_id)
    (machine.folder / "go").touch()
    assert machine.committed(machine.wait(job_id), "a.dat") == "data"


def test_two_jobs_never_share_a_worktree(machine):
    first = machine.run("true")["id"]
    with ThreadPoolExecutor(4) as pool:
        tries = list(pool.map(lambda _: machine.cli("resume", first, "sleep 600", code=None), range(4)))
    assert sorted(done.returncode for done in tries) == [0, 1, 1, 1]
    assert all("cancel it first" in done.stderr for done in tries if done.returncode)


def test_run_prints_only_the_answer_on_stdout(machine):
    done = machine.cli("run", "echo progress >&2; echo answer", "--agent", "sh")
    assert done.stdout == "answer\n"
    assert "progress" in done.stderr
    machine.cli("run", "false", "--agent", "sh", code=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_run(machine, number):
    process = machine.spawn("run", "echo up; sleep 600", "--agent", "sh", "--json")
    next(line for line in process.stderr if line == "up\n")
    process.send_signal(number)
    assert json.loads(process.communicate()[0])["status"] == "cancelled"
    assert process.returncode == 130


def test_an_interrupt_only_detaches_logs_and_wait_can_time_out(machine):
    job_id = machine.start("echo up; sleep 600")
    process = machine.spawn("logs", job_id, "--follow")
    next(line for line in process.stdout if line == "up\n")
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 130)
    assert "has not ended" in machine.cli("wait", job_id, "--timeout", "0.3s", code=124).stderr
    assert machine.show(job_id)["status"] == "running"


def test_full_needs_the_setting_and_an_attended_run_and_never_survives_a_resume(machine):
    full = ("--agent", "confined", "--permission-level", "full")
    assert "allow_full" in machine.cli("run", "true", *full, code=1).stderr
    machine.configure("allow_full = true\n")
    assert "coding-jobs run" in machine.cli("start", "true", *full, code=1).stderr
    job = machine.json("run", "true", *full)
    machine.cli("resume", job["id"], "--permission-level", "full", code=1)
    need("bwrap")
    resumed = machine.resume(job["id"])
    assert (job["sandbox"], resumed["sandbox"], resumed["permission_level"]) == ("none", "auto", "edit")


def test_full_lasts_exactly_as_long_as_run_is_connected(machine):
    machine.configure("allow_full = true\n")
    process = machine.spawn("run", "sleep 11; echo up; sleep 600", "--agent", "sh", "--permission-level", "full")
    assert "up\n" in process.stderr
    process.kill()
    process.communicate()
    job = machine.wait(machine.json("list", "--limit", "1")[0]["id"], "cancelled")
    assert job["reason"] == "detached"
    assert machine.processes_of(job["id"]) == []


def test_a_command_agent_is_refused_without_a_sandbox(machine):
    path = path_without(machine.folder / "bin", "bwrap")
    refusal = machine.cli("start", "true", "--agent", "confined", env={"PATH": path}, code=1).stderr
    assert "install bubblewrap" in refusal
    assert 'sandbox = "none"' in refusal


def test_safe_confines_even_an_agent_that_otherwise_has_no_sandbox(machine):
    need("bwrap")
    job = machine.run("echo x > x.txt", "--permission-level", "safe", status="failed")
    assert job["changes"]["files"] == 0
    assert "--permission-level edit" in job["denied"][0]


def test_diff_shows_a_running_jobs_files_and_applies_with_git(machine):
    job_id = machine.start("echo more >> README.md; printf '\\0\\1' > new.bin; echo up; sleep 600")
    machine.wait_for_line(job_id, "up")
    (machine.folder / "patch").write_text(machine.cli("diff", job_id).stdout)
    assert machine.git("status", "--porcelain", cwd=machine.show(job_id)["worktree_path"]) == "M README.md\n?? new.bin"
    machine.git("apply", machine.folder / "patch")
    assert (machine.repo / "new.bin").read_bytes() == b"\0\1"
    assert "2 files changed" in machine.cli("diff", job_id, "--stat").stdout
    assert "+more" in machine.json("diff", job_id)["diff"]


def test_an_id_may_be_any_unique_prefix(machine):
    job_id = machine.run("true")["id"]
    machine.run("true")
    assert machine.json("show", job_id[:-3].upper())["id"] == job_id
    assert machine.json("show", job_id[3:])["id"] == job_id
    assert "several jobs" in machine.cli("show", "cj_", code=2).stderr
