"""Spare worktrees, as jobs and users meet them."""

import json
import os
import shutil
import time
from pathlib import Path

import psutil
import pytest

from coding_jobs.home import Home
from coding_jobs.models import Job, Root, now
from coding_jobs.plan import JOB_VARIABLE, Brief, Fitting, Launch, Plan
from coding_jobs.settings import Settings
from coding_jobs.workspace.spares import Ready, Spares
from coding_jobs_worker.spares.orders import Order
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.waiting import until

ON = "spares = 1\n"


def with_setup(machine, command, **files):
    """It counts as slow, and notes who ran it where."""
    setup = f'mkdir env; {command}; echo "$(printenv | grep _JOB= | cut -d= -f2) $PWD $(nice)" >env/by; sleep 0.5'
    machine.commit({".coding-jobs.toml": f"setup = {json.dumps(setup)}\n", ".gitignore": "env\n.env\n", **files})


def mine(machine):
    return [spare for spare in Spares(machine.home).all() if spare.job.repo == str(machine.repo)]


def ready_spare(machine, other_than=None):
    def find():
        return [spare for spare in mine(machine) if spare != other_than and Spares(machine.home).ready(spare)]

    (spare,) = until(find)
    return spare


def test_a_job_takes_the_spare_that_was_set_up_as_its_own_would_be(own_machine):
    need("bwrap")
    machine, outside = own_machine, own_machine.folder / "outside"
    machine.configure(ON)
    command = f'cat uv.lock >env/lock; echo "$TOKEN" >env/token; touch {outside} 2>/dev/null || true'
    with_setup(machine, command, **{"uv.lock": "user's", ".worktreeinclude": ".env\n"})
    write_files(machine.repo, {".env": "old"})
    secret = {"agent": "confined", "env": {"TOKEN": "first-secret"}}
    machine.configure()
    agents = machine.run("echo agent >uv.lock", "--env", "TOKEN", **secret)
    assert not mine(machine)

    # A job on an agent's commit gets a spare made from the user's, confined, and with no included file lying in it.
    machine.configure(ON)
    machine.run("true", "--base", agents["branch"], "--env", "TOKEN", **secret)
    spare = ready_spare(machine)
    (listed,) = [each for each in machine.json("worktree", "list") if each["status"] == "spare"]
    folder = Path(listed["path"])
    assert (listed["id"], (folder / "env/lock").read_text()) == (spare.id, "user's")
    assert not outside.exists() and not (folder / ".env").exists()
    assert spare.id in machine.cli("worktree", "list").stdout
    assert not any(b"first-secret" in file.read_bytes() for file in machine.home.spares.iterdir())

    machine.commit({"later.txt": "later\n"})
    write_files(machine.repo, {".env": "new"})
    # `diff-files` names each file that git would have to read again because the index does not fit it.
    job = machine.run(
        "git diff-files --name-only; cat env/by later.txt .env; echo x >x.txt", "--env", "TOKEN", **secret
    )
    assert job["result"] == f"{spare.id} {folder} {min(os.nice(0) + 10, 19)}\nlater\nnew"
    assert job["worktree_path"] == str(folder) and machine.changed_files(job) == ["x.txt"]
    assert spare.id not in os.listdir(machine.repo / ".git/worktrees")

    # It is that worktree from now on, whatever is done with it.
    machine.cli("worktree", "remove", job["id"])
    assert not folder.exists()
    assert machine.cli("worktree", "restore", job["id"]).stdout.strip() == str(folder)
    machine.cli("merge", job["id"])
    assert not folder.exists() and (machine.repo / "x.txt").exists()

    # A changed lock file has setup run again, in a clean folder.
    spare = ready_spare(machine)
    machine.commit({"uv.lock": "newer"})
    job = machine.run("cat env/lock", "--env", "TOKEN", **secret)
    assert (job["result"], Path(job["worktree_path"]).name) == ("newer", spare.id)
    assert "setup runs again, since uv.lock has changed" in machine.log(job["id"])

    # No job that differs gets it. A read-only one leaves it alone, and the next one's spare takes its place.
    spare = ready_spare(machine)
    assert machine.run("ls", "--env", "TOKEN", "--workspace", "read-only", **secret)["result"].count("env") == 0
    job = machine.run("cat env/token", agent="confined")
    assert not job["result"] and Path(job["worktree_path"]).name == job["worktree_id"]
    spare = ready_spare(machine, other_than=spare)
    assert mine(machine) == [spare]

    # Nor is one taken that somebody has written to.
    write_files(machine.home.worktree(spare.id), {"README.md": "edited"})
    assert machine.run("cat README.md", agent="confined")["result"] == "hello"
    spare = ready_spare(machine, other_than=spare)
    machine.cli("worktree", "remove", spare.id[:8])
    assert not mine(machine) and not machine.home.worktree(spare.id).exists()


def test_setup_runs_again_when_what_it_has_read_has_changed(own_machine):
    need("bwrap")
    machine = own_machine
    machine.configure(ON)
    with_setup(machine, "git config a.b c; sh generate >env/made", generate="cat $(cat list)", list="a", a="1", b="2")
    machine.run("true", agent="confined")
    spare = None
    for change, made, is_kept in [
        ({"b": "3", "docs/new.md": ""}, "1", True),
        ({"a": "4"}, "4", False),
        ({"generate": "git log -1 --format=%s"}, "Add generate", False),
        ({"b": "5"}, "Add b", False),
    ]:
        spare = ready_spare(machine, other_than=spare)
        machine.commit(change)
        job = machine.run("cat env/made", agent="confined")
        assert Path(job["worktree_path"]).name == spare.id
        assert (job["result"], "which is set up" in machine.log(job["id"])) == (made, is_kept)


def marked(spare):
    return [
        each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(JOB_VARIABLE) == spare.id
    ]


def test_a_builder_that_is_stopped_leaves_nothing(own_machine):
    machine = own_machine
    machine.configure(ON)
    with_setup(machine, "case $PWD in */sp_*) setsid sleep 600 & touch env/stuck; sleep 600;; esac")

    def stuck_builder():
        assert Path((job := machine.run("true"))["worktree_path"]).name == job["worktree_id"]
        (spare,) = until(lambda: mine(machine))
        until((machine.home.worktree(spare.id) / "env/stuck").exists)
        below = machine.service("worker").children(recursive=True)
        watcher, child = [each for each in below if "spares.builder" in " ".join(each.cmdline())]
        assert len(marked(spare)) >= 2
        return spare, watcher, child

    def is_gone(spare):
        registered = spare.id in os.listdir(machine.repo / ".git/worktrees")
        return not (mine(machine) or marked(spare) or registered or machine.home.worktree(spare.id).exists())

    for killed in ("watcher", "both"):
        spare, watcher, child = stuck_builder()
        if killed == "both":
            child.suspend()
        watcher.kill()
        if killed == "both":
            child.kill()
        until(lambda spare=spare: is_gone(spare))

    spare, watcher, child = stuck_builder()
    assert [each["status"] for each in machine.json("worktree", "list") if each["id"] == spare.id] == [
        "unfinished spare"
    ]
    assert "being prepared" in machine.cli("worktree", "remove", spare.id, code=1).stderr
    machine.cli("down")
    assert is_gone(spare) and not child.is_running()


@pytest.fixture
def order():
    root = Root(repo="/r", git_dir="/r/.git", admin_dir="/r/.git/w", submitted="0" * 40, base="0" * 40, branch="b")
    ids = dict.fromkeys(["id", "first_id", "worktree_id", "name", "prompt", "agent"], "x")
    launch = Launch(driver="command", argv=[], environment={"KEY": "agents-key"}, hidden_variables=["KEY"])
    job = Job(**ids, timeout=1, created_at=now(), roots=[root])
    plan = Plan.joined(Brief.from_settings(Settings()), Fitting.of(job, launch, Settings(), {"PATH": "/bin"}))
    plan.passed_variables = {"TOKEN": "a", "KEY": "agents-key"}
    return Order.like(job, plan)


def test_only_a_like_job_fits_a_spare(order):
    changes = [
        lambda other: setattr(other.job, "owner", "another"),
        lambda other: setattr(other.job, "sandbox", "strict"),
        lambda other: setattr(other.job.roots[0], "git_dir", "/other/.git"),
        lambda other: setattr(other.job.roots[0], "setup", "make"),
        lambda other: other.plan.access.allowed_hosts.append("example.com"),
        lambda other: other.plan.access.readable.append("~/.ssh"),
        lambda other: other.plan.passed_variables.update(TOKEN="b"),
        lambda other: other.plan.passed_variables.clear(),
    ]
    fits = {order.new_spare().fit}
    for change in changes:
        change(other := order.model_copy(deep=True))
        fits.add(other.new_spare().fit)
    assert len(fits) == len(changes) + 1
    assert "agents-key" not in order.model_dump_json()


def test_spares_go_when_old_too_many_turned_off_or_short_of_disk(order, tmp_path, monkeypatch):
    (home := Home.at(tmp_path)).create()
    spares, made = Spares(home), []
    monkeypatch.setattr(psutil, "boot_time", lambda: 0)
    for hours in (25, 2, 1):
        made.append(spare := order.new_spare())
        spare.made_at -= hours * 3600
        spares.begin(spare).close()
        spares.describe(spare, Ready(roots=[], is_set_up=False, seconds=1))
        spares.offer(spare)
    roomy, free = {"min_free_bytes": 0}, shutil.disk_usage(tmp_path).free
    for settings, staying, is_wanted in [
        (Settings(**roomy), 1, False),
        (Settings(spares=3, **roomy), 2, True),
        (Settings(spares=0, **roomy), 0, False),
        (Settings(spares=3, min_free_bytes=int(free * 0.75)), 0, False),
    ]:
        assert spares.unwanted(settings)[::-1] == made[: 3 - staying]
        assert spares.is_wanted(order.new_spare(), settings) == is_wanted
    monkeypatch.setattr(psutil, "boot_time", time.time)
    assert spares.unwanted(Settings(**roomy))[::-1] == made
