"""Worktrees and checkpoints, on all kinds of repository."""

import shutil
from pathlib import Path

import pytest

from coding_jobs.checkout import inspect_checkout
from tests.support.machine import write_files
from tests.support.programs import need


def test_32_simultaneous_starts_on_one_repository(machine):
    machine.configure("max_concurrent = 32\n")
    starts = [machine.spawn("start", f"echo {n} > {n}.txt", "--agent", "sh") for n in range(32)]
    jobs = [machine.wait(start.communicate()[0].strip()) for start in starts]
    assert [machine.changed_files(job) for job in jobs] == [[f"{n}.txt"] for n in range(32)]
    machine.git("fsck", "--strict")


def _subfolder(machine):
    machine.commit({"deep/er/file": "x"})
    return machine.repo / "deep/er"


def _linked(machine):
    machine.git("worktree", "add", "--detach", machine.folder / "linked")
    return machine.folder / "linked"


def _clone(*options):
    def clone(machine):
        machine.commit({"second": "x"})
        machine.git("clone", *options, machine.repo.as_uri(), "clone", cwd=machine.folder)
        return machine.folder / "clone"

    return clone


def _borrowing(machine):
    machine.git("clone", "--shared", machine.repo, "clone", cwd=machine.folder)
    return machine.folder / "clone"


def _submodule(machine):
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", machine.make_repo("library"), "library")
    return machine.repo / "library"


def _branch_named_cj(machine):
    machine.git("branch", "cj")
    return machine.repo


PLACES = {
    "subfolder": _subfolder,
    "git-folder": lambda machine: machine.repo / ".git/refs",
    "linked-worktree": _linked,
    "bare": _clone("--bare"),
    "shallow": _clone("--depth=1"),
    "sparse": _clone("--sparse"),
    "borrowed-objects": _borrowing,
    "submodule": _submodule,
    "sha256": lambda machine: machine.make_repo("sha256", "--object-format=sha256"),
    "separate-git-dir": lambda machine: machine.make_repo("apart", f"--separate-git-dir={machine.folder}/store"),
    "odd-name": lambda machine: machine.make_repo("-a b'\"$(c) é"),
    "branch-named-cj": _branch_named_cj,
}


@pytest.mark.parametrize("place", PLACES)
def test_any_repository_from_any_folder(machine, place):
    need("bwrap")
    job = machine.run("git log -1 >/dev/null && cat README.md > new.txt", agent="confined", cwd=PLACES[place](machine))
    assert machine.committed(job, "new.txt") == "hello"
    assert machine.changed_files(job) == ["new.txt"]


def test_the_users_git_configuration_and_environment_change_nothing(own_machine):
    machine, hooks = own_machine, own_machine.folder / "hooks"
    other = machine.make_repo("other")
    for name in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change", "monitor"):
        write_files(hooks, {name: f"#!/bin/sh\ntouch {machine.folder}/hook-ran\nexit 1\n"})
        (hooks / name).chmod(0o755)
    (machine.user_home / ".gitconfig").write_text(
        f"[core]\nhooksPath = {hooks}\nfsmonitor = {hooks}/monitor\nautocrlf = true\nsafecrlf = true\n"
        "ignoreStat = true\npager = false\n[commit]\ngpgSign = true\n[gpg]\nprogram = false\n"
        "[user]\nuseConfigOnly = true\n[status]\nshowUntrackedFiles = no\n[color]\nui = always\n"
        "[branch]\nautoSetupMerge = always\n[diff]\nexternal = false\nnoprefix = true\n"
        "[safe]\nbareRepository = explicit\n"
    )
    elsewhere = {"GIT_DIR": f"{other}/.git", "GIT_WORK_TREE": str(other), "GIT_INDEX_FILE": f"{other}/.git/index"}
    job = machine.run("echo new > new.txt; echo more >> README.md", env=elsewhere)
    assert "+++ b/new.txt" in machine.cli("diff", job["id"], env=elsewhere).stdout
    assert not (machine.folder / "hook-ran").exists()
    (machine.user_home / ".gitconfig").unlink()
    assert job["repo"] == str(machine.repo)
    assert machine.changed_files(job) == ["README.md", "new.txt"]


def test_the_base_is_fixed_at_submission(machine):
    machine.configure("max_concurrent = 1\n")
    machine.git("tag", "--annotate", "-m", "first", "v1")
    second = machine.commit({"second": "x"})
    blocker = machine.start("sleep 600")
    at_head, at_tag = machine.start("ls"), machine.start("ls", "--base", "v1")
    machine.commit({"third": "x"})
    machine.cli("cancel", blocker)
    assert (machine.wait(at_head)["result"], machine.show(at_head)["base"]) == ("README.md\nsecond", second)
    assert machine.wait(at_tag)["result"] == "README.md"
    assert inspect_checkout(machine.repo, ":/second").base == second


@pytest.mark.parametrize("name", ["README.md", "untracked.txt"])
def test_start_says_when_uncommitted_changes_are_left_out(machine, name):
    (machine.repo / name).write_text("not committed")
    started = machine.cli("start", "cat *", "--agent", "sh")
    assert "uncommitted changes are left out" in started.stderr
    assert machine.wait(started.stdout.strip())["result"] == "hello"


def test_a_checkpoint_names_what_it_leaves_in_the_worktree(machine):
    machine.commit({"vendor/node_modules/old.js": "x", ".gitignore": "*.log\n"})
    job = machine.run(
        "mkdir -p web/node_modules/a env/lib/python3; touch web/node_modules/a/a.js env/pyvenv.cfg env/lib/python3/b;"
        "truncate -s 51M big.bin; git init -q inner; touch a.log inner/c vendor/node_modules/new.js kept.txt"
    )
    assert machine.changed_files(job) == ["kept.txt", "vendor/node_modules/new.js"]
    assert [line.split()[0] for line in job["left_out"]] == ["big.bin", "inner/", "env/", "web/node_modules/", "a.log"]
    assert Path(job["worktree_path"], "big.bin").exists()


def test_a_checkpoint_holds_exactly_the_files_whatever_their_names_and_kinds(machine):
    machine.commit({"was-file": "x", "was-folder/inner": "x", "mode": "x", "was-linked/inner": "x"})
    job = machine.run(
        r"""rm -r was-*; mkdir was-file; touch was-file/inner was-folder -- '-a *' ':(top)b' "$(printf 'c\nd\377')"
        ln -s was-file was-linked; chmod +x mode"""
    )
    assert machine.git("status", "--porcelain", cwd=job["worktree_path"]) == ""
    assert len(machine.git("ls-tree", "-r", job["branch"]).splitlines()) == 8


@pytest.mark.parametrize(
    "move", ["true", "git switch -c other", "git switch --detach HEAD~", "git switch --orphan new"]
)
def test_whatever_an_unconfined_agent_does_with_git_its_work_is_on_the_jobs_branch(machine, move):
    commit = "git add .; git -c user.name=a -c user.email=a@localhost commit -qm own"
    job = machine.run(
        f"touch a; {commit}; git rev-parse HEAD; {move} >&2; touch b $(git rev-parse --git-path index.lock)"
    )
    assert "b" in machine.changed_files(job)
    machine.git("merge-base", "--is-ancestor", job["result"], job["branch"])
    assert machine.git("symbolic-ref", "--short", "HEAD", cwd=job["worktree_path"]) == job["branch"]


def test_a_resume_rebuilds_a_deleted_worktree(machine):
    first = machine.run("echo kept > kept.txt")
    shutil.rmtree(first["worktree_path"])
    assert "+kept" in machine.cli("diff", first["id"]).stdout
    assert machine.resume(first["id"], "cat kept.txt")["result"] == "kept"


def test_work_that_cannot_be_committed_is_no_success_and_stays_in_the_worktree(machine):
    job = machine.run(f"echo kept > kept.txt; mv {machine.repo} {machine.user_home}/away", status="failed")
    assert job["reason"] == "checkpoint_error"
    assert job["worktree_path"] in job["error"]
    (machine.user_home / "away").rename(machine.repo)
    assert machine.committed(machine.resume(job["id"], "true"), "kept.txt") == "kept"
