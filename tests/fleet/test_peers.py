"""Another installation as an agent. The shared fleet is the peer of a machine with a stack of its own."""

import os
import socket

import pytest

from coding_jobs.states import UNFINISHED
from coding_jobs.testing import Ask, Hold, Run, Say
from tests.support.capabilities import only
from tests.support.machine import write_files
from tests.support.waiting import until


def peer(name, url, token, agent):
    return f'agents.{name} = {{ peer = "{url}", api_key = "{token}", peer_agent = "{agent}" }}\n'


@pytest.fixture
def lab(fleet, machine):
    """Makes the fleet's agents those of `machine`: `lab` is its sh, and `lab-claude` its Claude Code."""

    def configure(lines="", access="admin"):
        token = fleet.token(f"peer-{access}", access, ["*"] if access == "member" else [])
        agents = peer("lab", fleet.url, token, "sh") + peer("lab-claude", fleet.url, token, "claude-code")
        machine.configure(agents + lines)
        return token

    fleet.token_in_use, fleet.configure_peer = configure(), configure
    yield fleet
    fleet.model.script()


def test_work_goes_there_and_comes_back_to_be_verified_and_fixed(machine, lab):
    library = machine.make_repo("library")
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", library, "library")
    machine.commit({".coding-jobs.toml": 'setup = "echo ready > .ready"\n', ".gitignore": ".ready\n"})
    write_files(machine.repo, {"dirty.txt": "not committed\n"})
    script = 'cat dirty.txt .ready > seen.txt; echo more >> library/README.md; echo "$PASSED" >&2; pwd'
    secret = os.urandom(8).hex()
    check = ("--verify", "grep ready seen.txt && grep more library/README.md")
    job = machine.run(script, "--dirty", "--env", "PASSED", *check, agent="lab", env={"PASSED": secret})
    theirs = lab.hub.show(job["peer"]["job_id"])
    assert job["result"] == theirs["worktree_path"] != job["worktree_path"]
    assert (job["commit"], job["verify"]["passed"], theirs["verify"]) == (theirs["commit"], True, None)
    assert machine.committed(job, "seen.txt") == "not committed\nready"
    assert "[redacted]" in machine.log(job["id"]).splitlines()
    assert f"{theirs['id']} at {lab.url}" in machine.cli("show", job["id"]).stdout

    write_files(machine.home.worktrees / job["worktree_id"], {"mine.txt": "by hand\n"})
    again = ("cp mine.txt copy.txt", "--verify", "echo touch ran; exit 1", "--fix-rounds", "1")
    failed = machine.resume(job["id"], *again, status="failed")
    assert (failed["reason"], failed["peer"]["turns"]) == ("verify_failed", 3)
    assert machine.changed_files(failed) == ["copy.txt", "library", "mine.txt", "seen.txt"]
    assert "+by hand" in machine.cli("diff", failed["id"]).stdout

    stored = b"".join(path.read_bytes() for path in machine.home.state.rglob("*") if path.is_file())
    assert lab.token_in_use[:20].encode() not in stored


@only("claude-code")
def test_steers_questions_usage_and_a_suspension_are_relayed_for_a_member(machine, lab, agent):
    lab.configure_peer('suspend_after = "2s"\n', access="member")
    write_files(machine.repo, {".coding-jobs/roles/gardener.md": "---\ndescription: x\ntools: Bash\n---\nBe green."})
    model = lab.model
    model.script(hold := Hold(), Run("echo dug | tee hole.txt"), Ask("Which tree?"), Ask("Water it?"), Say("Planted."))
    job_id = machine.start("Plant a tree", "--role", "gardener", "--max-tokens", "50000", agent="lab-claude")
    assert hold.reached.wait(60)
    machine.api.steer(job_id, "Use the north bed")
    first = machine.show(job_id)["peer"]["job_id"]
    until(lambda: lab.hub.show(first)["steers"])
    assert machine.show(job_id)["steers"][0]["state"] == "queued"
    hold.release.set()
    assert machine.request_of(job_id)["options"] == ["Yes", "No"]
    machine.api.respond(job_id, "answer", "A quince")

    until(lambda: machine.show(job_id)["attempts"][0]["suspended_for"])
    assert lab.hub.show(first)["status"] == "cancelled"
    assert machine.request_of(job_id)["title"] == "Water it?"
    machine.api.respond(job_id, "answer", "Twice a day")
    job = machine.wait(job_id)
    told = model.requests[-1].text
    for words in ("Plant a tree", "Be green.", "Use the north bed", "A quince", "Twice a day"):
        assert words in told
    assert (told.count("Use the north bed"), job["steers"][0]["state"]) == (1, "delivered")
    assert "Write" not in [tool["name"] for tool in model.requests[-1].body["tools"]]
    assert (job["result"], job["usage"]["input_tokens"], machine.changed_files(job)) == ("Planted.", 4000, ["hole.txt"])
    assert {"$ echo dug | tee hole.txt", "dug"} <= set(machine.log(job_id).splitlines())
    theirs = lab.hub.show(job["peer"]["job_id"])
    assert (theirs["session_id"], theirs["sandbox"], theirs["max_tokens"]) == (job["session_id"], "strict", 46_700)


def test_a_cancel_and_a_runners_death_stop_the_job_there_and_keep_its_work(machine, lab):
    for end, status in ((machine.api.cancel, "cancelled"), (lambda job_id: machine.runner(job_id).kill(), "orphaned")):
        job_id = machine.start("echo half >> work.txt; echo started; sleep 600", agent="lab")
        machine.wait_for_line(job_id, "started")
        end(job_id)
        job = machine.wait(job_id, status)
        assert list(lab.hub.api.jobs(UNFINISHED)) == []
        assert (machine.committed(job, "work.txt"), job["warnings"]) == ("half", [])
    job = machine.resume(job_id, "echo whole >> work.txt; exit 3", status="failed")
    assert (machine.committed(job, "work.txt"), job["reason"], job["exit_code"]) == ("half\nwhole", "exit_code", 3)


def test_a_job_that_ended_there_while_its_runner_died_is_not_run_again_and_merges(machine, lab):
    marks, go = machine.folder / "marks", machine.folder / "go"
    job_id = machine.start(
        f"echo ran >> {marks}; until [ -e {go} ]; do sleep 0.02; done; echo a > a; echo over", agent="lab"
    )
    theirs = until(lambda: marks.exists() and machine.show(job_id)["peer"])["job_id"]
    (runner := machine.runner(job_id)).suspend()
    write_files(machine.home.worktrees / machine.show(job_id)["worktree_id"], {"mine": "meanwhile"})
    go.touch()
    lab.hub.wait(theirs)
    runner.kill()
    assert machine.changed_files(machine.wait(job_id, "orphaned")) == ["a", "mine"]
    job = machine.resume(job_id)
    assert (job["result"], job["peer"]["job_id"], marks.read_text()) == ("over", theirs, "ran\n")
    machine.cli("merge", job["id"])
    assert machine.git("show", "main:a") == "a"


def test_loops_and_a_wrong_setup_are_refused_clearly(machine, lab):
    def error_of(agent):
        return machine.run("true", agent=agent, status="failed")["error"]

    worker = lab.workers["a"].machine
    settings = worker.home.config_file.read_text()
    worker.home.config_file.write_text(settings + peer("itself", lab.url, lab.token_in_use, "itself"))
    try:
        until(lambda: any("itself" in each["agents"] for each in lab.hub.api.workers()))
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            lab.configure_peer(
                peer("round", lab.url, lab.token_in_use, "itself")
                + peer("revoked", lab.url, "x" + lab.token_in_use, "sh")
                + peer("away", f"http://127.0.0.1:{closed.getsockname()[1]}", "any", "sh")
                + f'agents.keyless.peer = "{lab.url}"\n'
            )
            assert error_of("round").startswith("round: itself: The job has come back")
            assert "does not take the token" in error_of("revoked")
            away = machine.start("true", agent="away")
            until(lambda: machine.show(away)["attempts"] and machine.show(away)["status"] == "queued")
            assert "does not answer" in machine.log(away)
    finally:
        worker.home.config_file.write_text(settings)
        machine.cancel_everything()
        machine.api.lift_holds()
    assert "has no api_key" in machine.cli("start", "true", "--agent", "keyless", code=1).stderr
    assert "own checkout" in machine.cli("start", "true", "--agent", "lab", "--workspace", "current", code=1).stderr
