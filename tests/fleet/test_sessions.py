"""A session goes on at another worker. The CLIs are real."""

import os
from pathlib import Path

import pytest

from coding_jobs.testing import Call, Run, Say, Write
from tests.support.capabilities import SUBAGENTS_STEPS, can, only
from tests.support.machine import write_files
from tests.support.shell import skill
from tests.support.waiting import until

SUBAGENT_STEPS = {
    "claude-code": [
        Call("Agent", {"description": "look", "prompt": "Look around", "run_in_background": False}),
        Say("Nothing odd."),
    ],
    "codex": [
        Call("spawn_agent", {"task_name": "look", "message": "Look around"}, "collaboration"),
        Call("wait_agent", {}, "collaboration"),
    ],
}


@pytest.fixture
def model(fleet):
    fleet.model.intercept = lambda request: Say("Nothing odd.") if "x-openai-subagent" in request.headers else None
    yield fleet.model
    fleet.model.intercept = lambda request: None
    fleet.model.script()


def commit_on(laptop, branch):
    return laptop.git("commit-tree", "-m", "By hand", "-p", branch, f"{branch}^{{tree}}")


def test_a_resume_goes_on_at_another_worker_and_back_again(fleet, laptop, model, agent):
    model.script(*SUBAGENT_STEPS.get(agent, []), Say("I planted the quince."))
    first = laptop.run("Plant a tree", "--on", "a", agent=agent)
    model.script(Write("pruned.txt", "yes\n"), Run("pwd > place.txt"), Say("I pruned it hard."))
    second = laptop.resume(first["id"], "Prune the tree", "--on", "b", "--sandbox", "strict")
    assert "I planted the quince." in model.requests[-1].text
    laptop.cli("wait", second["id"])  # which brings its branch here
    assert laptop.committed(second, "pruned.txt") == "yes"
    there = fleet.workers["b"].machine.home
    assert laptop.committed(second, "place.txt") == str(there.worktrees / first["worktree_id"])
    if can(agent, SUBAGENTS_STEPS):
        assert len(list((there.sessions / first["worktree_id"]).rglob("*-*.jsonl"))) == 2
    assert (second["session_id"], second["warnings"], second["usage"]["input_tokens"]) == (
        first["session_id"],
        [],
        3000,
    )
    if agent == "gemini":  # it is slow to start, and keeps nothing but the one file, whose replacement is tested apart
        return

    model.script(Run("pwd > place.txt"))
    laptop.git("update-ref", f"refs/heads/{first['branch']}", mine := commit_on(laptop, first["branch"]))
    third = laptop.run("Water the tree", "--session-id", first["session_id"], "--on", "a", agent=agent)
    assert mine in laptop.git("rev-list", "HEAD", cwd=first["worktree_path"])
    for words in ("Plant a tree", "I planted the quince.", "Prune the tree", "I pruned it hard.", "Water the tree"):
        assert words in model.requests[-1].text
    assert Path(first["worktree_path"], "place.txt").read_text().strip() == first["worktree_path"]
    assert (third["session_id"], third["warnings"], third["usage"]["input_tokens"]) == (first["session_id"], [], 2000)


@only("codex")
def test_move_takes_a_running_job_along_with_its_conversation(fleet, laptop, model, agent):
    word = os.urandom(4).hex()
    model.script(Run(f"echo {word} | tee half.txt"), Run("touch waiting; sleep 600"), Run("cp half.txt whole.txt"))
    job_id = laptop.start("Plant a tree", "--on", "a", agent=agent)
    until((fleet.workers["a"].machine.home.worktrees / laptop.show(job_id)["worktree_id"] / "waiting").exists)
    session_id = laptop.show(job_id)["session_id"]
    laptop.cli("move", job_id, "--to", "b")
    laptop.cli("wait", job_id)
    job = laptop.show(job_id)
    assert ([attempt["worker"] for attempt in job["attempts"]], job["session_id"]) == (["a", "b"], session_id)
    assert laptop.committed(job, "whole.txt") == word
    assert "Plant a tree" in model.requests[-1].text
    assert word in model.requests[-1].text


@only("claude-code")
def test_deny_rules_and_tracked_skills_reach_another_machine_and_the_agents_commits_come_back(laptop, model, agent):
    (laptop.repo / ".claude").mkdir()
    (laptop.repo / ".claude/skills").symlink_to("../skills")
    laptop.commit({"skills/tidy/SKILL.md": skill("tidy", "x")})
    write_files(laptop.repo, {".claude/settings.local.json": '{"permissions": {"deny": ["Edit(/locked/**)"]}}'})
    write_files(laptop.user_home, {".claude/settings.json": '{"permissions": {"deny": ["Bash(install *)"]}}'})
    steps = [Write("locked/a", ""), Run("install README.md copy"), Run("date +%N >> a; git add a; git commit -qm Own")]
    model.script(*steps)
    first = laptop.run("Go", "--on", "a", agent=agent)
    assert "about-tidy" in model.requests[-1].text
    model.script(*steps)
    job = laptop.json("wait", laptop.resume(first["id"], "Again", "--on", "b")["id"])[0]
    assert (laptop.changed_files(job), laptop.git("log", "--format=%s", f"main..{job['branch']}")) == (
        ["a"],
        "Own\nOwn",
    )
