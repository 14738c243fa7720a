"""What the user's own git, another merge or a restored backup does to a worktree and its repository."""

import shutil
from pathlib import Path

import psutil
import pytest

from tests.support.gates import Gate
from tests.support.landing import files_in, install, reviewed
from tests.support.machine import write_files
from tests.support.waiting import until


def test_merges_at_once_take_turns_and_all_land(machine):
    for number in range(3):
        ids = [machine.start(f"touch {number}{name}") for name in "abcd"]
        machine.cli("wait", *ids)
        merges = [machine.spawn("merge", job_id) for job_id in ids]
        said = [merge.communicate() for merge in merges]
        assert [merge.returncode for merge in merges] == [0] * 4, said
    assert (len(machine.git("ls-files").split()), machine.git("status", "--porcelain")) == (13, "")


def test_a_merge_says_when_it_waits_for_another_and_a_killed_one_leaves_no_scratch_worktree(machine):
    first, second, gate = machine.run("touch a"), machine.run("touch b"), Gate(machine.folder / "gate")
    install(machine.repo / ".git/hooks/pre-commit", gate)
    killed = machine.spawn("merge", first["id"])
    gate.wait()
    waiting = machine.spawn("merge", second["id"], "--no-verify")
    assert "Waiting for another merge" in waiting.stderr.readline()
    killed.kill()
    killed.communicate()
    assert "merged into main" in waiting.communicate()[0]
    machine.cli("list")
    assert [line.split()[0] for line in machine.git("worktree", "list").splitlines()[1:]] == [first["worktree_path"]]


def test_cancelling_a_resume_of_a_removed_worktree_loses_no_file(machine):
    machine.commit({f"d{number % 50}/{number}": str(number) for number in range(3000)})
    job = machine.run("touch work")
    for _ in range(3):
        machine.cli("worktree", "remove", job["id"])
        job_id = machine.api.resume(job["id"], {"prompt": "sleep 600"})["id"]
        until(
            lambda: (
                list(machine.home.unfinished.glob(f"{job['worktree_id']}/d*")) or Path(job["worktree_path"]).exists()
            )
        )
        machine.wait(machine.api.cancel(job_id)["id"], "cancelled")
    machine.cli("merge", job["id"])
    assert machine.git("show", "--format=", "--name-status").split() == ["A", "work"]


def prune_while_away(machine, path):
    path.rename(away := machine.folder / "away")
    machine.git("worktree", "prune")
    away.rename(path)


def clone_afresh(machine, _):
    machine.repo.rename(old := machine.folder / "old")
    machine.git("clone", "--single-branch", f"file://{old}", machine.repo, cwd=machine.folder)


@pytest.mark.parametrize("damage", [prune_while_away, clone_afresh])
@pytest.mark.parametrize("first", ["diff", "resume", "remove"])
def test_a_worktree_that_git_has_forgotten_works_on_with_all_its_files(machine, damage, first):
    machine.commit({"gone": "x\n"})
    job = machine.run("echo work > work; rm gone")
    write_files(path := Path(job["worktree_path"]), {"by-hand": "mine\n"})
    damage(machine, path)
    if first == "diff":
        assert "+mine" in machine.cli("diff", job["id"]).stdout
    elif first == "resume":
        machine.resume(job["id"], "test -e by-hand")
    else:
        machine.cli("worktree", "remove", job["id"])
    machine.cli("merge", job["id"])
    assert files_in(machine.repo) == {"README.md": "hello\n", "by-hand": "mine\n", "work": "work\n"}


def test_a_result_whose_commit_is_pruned_can_be_removed(machine):
    job = machine.run("touch work")
    machine.git("worktree", "remove", job["worktree_path"])
    machine.git("branch", "-D", job["branch"])
    machine.git("gc", "--prune=now")
    assert f"coding-jobs worktree remove {job['id']}" in reviewed(machine)[job["id"]]["problem"]
    for command in (["diff"], ["merge"], ["worktree", "restore"]):
        assert "no longer has the commits" in machine.cli(*command, job["id"], code=1).stderr
    machine.cli("worktree", "remove", job["id"])
    assert reviewed(machine) == {}


def test_the_files_of_a_result_whose_repository_is_gone_are_set_aside(machine):
    job = machine.run("echo work > work")
    shutil.rmtree(machine.repo)
    said = machine.cli("worktree", "remove", job["id"], cwd=machine.folder).stdout
    assert (Path(said.split()[-1].rstrip(".")) / "work").read_text() == "work\n"


@pytest.mark.parametrize("has_journal", [True, False])
def test_redis_set_back_to_before_a_claim_deletes_no_worktree(own_machine, has_journal):
    machine, backup = own_machine, own_machine.folder / "backup"
    machine.configure(f"min_free_bytes = {10**18}\n")
    job_id = machine.start("echo run >> work")
    machine.cli("down")
    shutil.copytree(data := machine.home.state / "redis", backup)
    machine.configure()
    machine.cli("up")
    write_files(path := Path(machine.wait(job_id)["worktree_path"]), {"by-hand": "mine\n"})
    machine.cli("down")
    shutil.rmtree(data)
    backup.rename(data)
    if not has_journal:
        machine.home.job_log(job_id).unlink()
    machine.cli("up")
    machine.wait(job_id)
    assert files_in(path) == {"README.md": "hello\n", "by-hand": "mine\n", "work": "run\n" * (2 - has_journal)}


def test_what_is_committed_to_the_branch_of_a_forgotten_worktree_is_not_undone(machine):
    job = machine.run("echo job | tee fixed dropped kept")
    write_files(path := Path(job["worktree_path"]), {"kept": "edited\n"})
    prune_while_away(machine, path)
    machine.git("switch", job["branch"])
    machine.git("rm", "dropped")
    machine.commit({"fixed": "user\n", "added": ""})
    machine.git("switch", "main")
    machine.cli("merge", job["id"])
    assert files_in(machine.repo) == {"README.md": "hello\n", "fixed": "user\n", "added": "", "kept": "edited\n"}


def test_the_command_after_a_killed_merge_waits_for_its_git(machine):
    gate = Gate(machine.folder / "gate")
    machine.commit({".gitattributes": "slow filter=slow\n"})
    job = machine.run("touch a; echo slow > slow")
    machine.git("config", "filter.slow.smudge", f"{gate}; cat")
    merging = machine.spawn("merge", job["id"])
    gate.wait()
    merging.kill()
    merging.wait()
    listing = machine.spawn("list")
    until(lambda: any(file.path.endswith(".merge") for file in psutil.Process(listing.pid).open_files()))
    gate.open()
    assert "had landed" in listing.communicate()[1]
    assert (machine.git("status", "--porcelain"), (machine.repo / "slow").exists()) == ("", True)
