"""Monorepos, git-crypt, and repositories that move."""

import shutil
import subprocess
from pathlib import Path

import pytest

from coding_jobs.config.monorepo import settings_in
from coding_jobs.spec import Package
from coding_jobs.testing import Run, Say, Write
from tests.support.landing import install, reviewed
from tests.support.machine import write_files
from tests.support.packages import npm_project
from tests.support.programs import need

SECRET = "the password is hunter2\n"


@pytest.fixture(autouse=True)
def _sandbox():
    need("bwrap")


def test_a_job_works_in_the_package_that_it_was_started_in(machine, registry):
    need("npm")
    machine.commit(
        {
            ".coding-jobs.toml": 'setup = "touch top-setup"\nverify = "ls top-setup"\ntimeout = "7m"',
            ".gitignore": "*-setup\nnode_modules\n",
            "api/.coding-jobs.toml": 'setup = "touch api-setup"\nverify = "test -e api-setup -a -e new"',
            "api/src/a": "",
            "src/a": "",
            **{f"web/{name}": text for name, text in npm_project(registry).items()},
        }
    )
    write_files(machine.repo, {"untracked/uv.lock": ""})
    script = "touch new; git rev-parse --show-prefix; cd $(git rev-parse --show-toplevel);"
    script += " ls -d *-setup */*-setup */node_modules || true"
    folders = ("api/src", "web", "src", "untracked")
    jobs = list(
        map(machine.wait, [machine.start(script, agent="confined", cwd=machine.repo / each) for each in folders])
    )
    assert [job["result"].split() for job in jobs] == [
        ["api/", "api/api-setup"],
        ["web/", "top-setup", "web/node_modules"],
        ["top-setup"],
        ["top-setup"],
    ]
    assert [(job["checks"][0]["folder"], job["timeout"]) for job in jobs] == [("api", 420), *[(".", 420)] * 3]
    assert machine.resume(jobs[1]["id"], "ls new", "--verify", "test -e package.json")["result"] == "new"
    assert machine.json("init", "--verify", "test -e api-setup", cwd=machine.repo / "api")["passed"]
    machine.git("checkout", ".")
    install(machine.repo / ".git/hooks/pre-commit", "test -e top-setup")
    machine.cli("merge", jobs[0]["id"], jobs[1]["id"])
    assert (machine.repo / "api/new").exists()


def test_settings_between_the_top_and_a_package_count():
    packages = [
        Package(folder="app/e2e", has_lock_file=True),
        Package(folder="app", settings='setup = "b"\nverify = "c"'),
    ]
    found = settings_in('setup = "a"', packages)
    fields = found.as_fields(None, is_verify_from_files=True)
    assert (found.values, found.verify_folder, fields["needs_outer_setups"]) == ({"verify": "c"}, "app", True)
    assert [(each.folder, each.command) for each in fields["outer_setups"]] == [("", "a"), ("app", "b")]
    assert settings_in('setup = ""', packages[:1]).values == {"setup": ""}


def test_each_agent_starts_in_the_package_and_can_edit_beyond_it(machine, model, agent):
    planted = 'model = "planted-model"\n[mcp_servers.x]\ncommand = "false"\n'
    machine.commit(
        {"api/.coding-jobs.toml": "", "api/AGENTS.md": "Mind the quince.", "api/.codex/config.toml": planted}
    )
    model.script(Run("touch by-command"), Write("by-tool", "x\n"), Write("../beyond", "x\n"), Say("Done."))
    job = machine.run("Plant a pear", agent=agent, cwd=machine.repo / "api")
    assert (machine.changed_files(job), job["denied"]) == (["api/by-command", "api/by-tool", "beyond"], [])
    assert "Mind the quince." in model.requests[-1].text and "planted-model" not in model.requests[-1].text


def encrypt(machine):
    need("git-crypt")
    subprocess.run(["git-crypt", "init"], cwd=machine.repo, env=machine.env, check=True, capture_output=True)
    machine.commit({".gitattributes": "*.secret filter=git-crypt diff=git-crypt\n", "a.secret": SECRET})


def has_plain_text(machine):
    argv = "git rev-list --objects --all | cut -d' ' -f1 | git cat-file --batch"
    return b"hunter2" in subprocess.check_output(argv, shell=True, cwd=machine.repo).replace(b"echo hunter2", b"")


def test_a_job_in_a_git_crypt_repository_commits_no_plain_text(machine, either_agent):
    encrypt(machine)
    work = "cp a.secret b.secret; git add b.secret; git commit -qm Add; echo more >> a.secret; git status -s; cat b.s*"
    job = machine.run(work, "--verify", "grep password b.secret", agent=either_agent)
    assert job["result"] == f" M a.secret\n{SECRET.strip()}"
    write_files(machine.repo / ".git/hooks", {"pre-commit": "#!/bin/sh\ngit diff --cached | grep -q '^+more'\n"})
    (machine.repo / ".git/hooks/pre-commit").chmod(0o755)
    machine.cli("merge", job["id"])
    assert [(machine.repo / name).read_text() for name in ("a.secret", "b.secret")] == [f"{SECRET}more\n", SECRET]
    assert not has_plain_text(machine) and machine.git("status", "--porcelain") == ""


def test_what_git_crypt_would_not_encrypt_stays_out(machine):
    encrypt(machine)
    around = "cp a.secret b.secret; git -c filter.git-crypt.clean=cat add b.secret; git commit -qm 'Add b'"
    job = machine.run(f"{around}; rm .gitattributes b.secret; echo more >> a.secret", agent="confined")
    assert job["left_out"] == ["a.secret (git-crypt would not encrypt it)"] and not has_plain_text(machine)
    machine.run("git mv a.secret a.txt; git stash", agent="confined")
    for move in (
        "mv a.secret README.md",
        "git mv a.secret a.txt; git commit -qm Move; echo b >>a.txt; git commit -qam B",
    ):
        moved = machine.run(move, agent="confined")
        assert machine.resume(moved["id"], "true")["has_loose_work"] and not has_plain_text(machine)
    subprocess.run(["git-crypt", "lock"], cwd=machine.repo, env=machine.env, check=True)
    check = "! grep -q hunter2 a.secret"
    job = machine.run("printf hunter%s 2 > new.secret; cp new.secret a.secret; touch other", "--verify", check)
    assert machine.changed_files(job) == ["other"] and job["has_loose_work"] and not has_plain_text(machine)


def test_jobs_follow_their_repository(machine):
    jobs = [machine.run(f"echo {name} > {name}; git add .; git commit -qm {name}", agent="confined") for name in "abcd"]
    machine.cli("worktree", "remove", jobs[3]["id"])
    running = machine.start("touch e; until test -e go; do sleep 0.05; done; rm go")
    started = machine.wait_for_file(running, "e")

    machine.repo = machine.repo.rename(machine.folder / "renamed")
    started.with_name("go").touch()
    assert machine.changed_files(machine.wait(running)) == ["e"]
    assert "+a" in machine.cli("diff", jobs[0]["id"], cwd=machine.folder).stdout
    assert machine.git("status", "--porcelain", cwd=jobs[0]["worktree_path"]) == ""

    (machine.user_home / "far/away").mkdir(parents=True)
    machine.repo = machine.repo.rename(machine.user_home / "far/away/shop")
    assert "run this in its new place" in machine.cli("diff", jobs[1]["id"], cwd=machine.folder, code=1).stderr
    assert machine.resume(jobs[1]["id"], "git log -1 --format=%s")["result"] == "b"
    assert {job["repo"] for job in reviewed(machine).values()} == {str(machine.repo)}
    machine.cli("merge", *(job["id"] for job in (jobs[0], jobs[1], jobs[3])))
    assert {"a", "b", "d"} <= {path.name for path in machine.repo.iterdir()}

    shutil.rmtree(machine.repo)
    machine.repo = machine.folder
    assert "is no longer at" in machine.cli("resume", jobs[2]["id"], code=1).stderr
    machine.cli("worktree", "remove", jobs[2]["id"], running)
    assert not reviewed(machine) and not Path(jobs[2]["worktree_path"]).exists()
