"""Clean-up that can be undone."""

import errno
import os
import sys
from pathlib import Path

from coding_jobs.workspace import loose_files
from tests.support.machine import write_files
from tests.support.programs import need


def test_a_removed_worktree_comes_back_with_everything_but_its_dependencies(machine):
    machine.commit({".gitignore": "notes/\nnode_modules/\n"})
    machine.git("worktree", "add", "--detach", machine.folder / "theirs")
    (machine.folder / "theirs").rename(machine.folder / "away")
    job = machine.run(
        "echo a > a.txt; mkdir notes node_modules; touch node_modules/x notes/idea; git init -q inner; touch inner/b"
    )
    path = Path(machine.cli("worktree", "path", job["worktree_id"]).stdout.strip())
    write_files(path, {"by-hand.txt": "x" * 100_000})
    listed = next(each for each in machine.json("worktree", "list") if each["id"] == job["worktree_id"])
    assert (listed["job_id"], listed["bytes"] > 100_000) == (job["id"], True)

    machine.cli("worktree", "remove", job["worktree_id"])
    assert not path.exists()
    assert "theirs" in machine.git("worktree", "list")
    assert "worktree restore" in machine.cli("worktree", "path", job["id"], code=1).stderr
    assert job["id"] not in [each["id"] for each in machine.json("review")]
    machine.git("branch", "-D", job["branch"])
    machine.git("gc", "--prune=now")
    assert machine.cli("worktree", "restore", job["id"]).stdout == f"{path}\n"
    names = ("a.txt", "by-hand.txt", "notes/idea", "inner/b", "inner/.git/HEAD", "node_modules")
    assert [(path / name).exists() for name in names] == [True] * 5 + [False]
    assert job["id"] in [each["id"] for each in machine.json("review")]


def test_a_worktree_in_use_is_not_removed(machine):
    assert "cancel it first" in machine.cli("worktree", "remove", machine.start("sleep 600"), code=1).stderr


def test_gc_follows_the_retention_settings_and_keeps_unmerged_work(own_machine):
    need("bwrap")
    machine = own_machine
    unmerged, empty = machine.run("touch a", agent="confined"), machine.run("true", "--key", "used")
    running = machine.start("echo up; sleep 600", cwd=machine.make_repo("other"))
    machine.wait_for_line(running, "up")
    assert machine.json("worktree", "gc") == []
    assert all(machine.json("status")["disk"][name] > 0 for name in ("worktrees", "caches", "logs", "records"))
    planned = machine.json("worktree", "gc", "--older-than", "0", "--dry-run")
    assert sorted(each["kind"] for each in planned) == ["cache", "worktree", "worktree"]
    assert machine.json("worktree", "gc", "--older-than", "0") == planned
    assert [each["job_id"] for each in machine.json("worktree", "list")] == [running]
    assert machine.git("branch", "--list", "--format=%(refname:short)", "cj/*") == unmerged["branch"]

    machine.configure('keep_logs = "0.001s"\nkeep_records = "0.001s"\n')
    machine.cli("worktree", "gc")
    assert [job["id"] for job in machine.json("list")] == [running, unmerged["id"]]
    assert [path.stem for path in machine.home.job_logs.glob("*.jsonl")] == [running]
    assert machine.cli("logs", unmerged["id"]).stdout.endswith("succeeded\n")
    assert empty["id"] in machine.cli("start", "true", "--agent", "sh", "--key", "used", code=1).stderr
    machine.cli("merge", unmerged["id"])
    assert (machine.repo / "a").exists()


def test_a_nearly_full_disk_holds_the_queue_and_names_gc(machine):
    machine.configure(f"min_free_bytes = {10**18}\n")
    job_id = machine.start("true")
    assert "coding-jobs worktree gc" in machine.show(job_id)["waiting_for"]
    assert "coding-jobs worktree gc" in machine.cli("status").stdout
    machine.configure()
    machine.wait(job_id)


def test_removal_keeps_files_in_an_empty_submodule_and_beside_a_virtual_environment(machine):
    write_files(machine.repo, {".gitmodules": '[submodule "lib"]\npath = lib\nupdate = none\n', ".gitignore": "*.log"})
    machine.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    (machine.repo / "lib").mkdir()
    machine.commit({})
    own = ["lib/new.py", "tool/bin/run.sh", "tool/main.py", "tool/notes.log"]
    job = machine.run(f"{sys.executable} -m venv --without-pip tool; rm -f tool/.gitignore; touch {' '.join(own)}")
    assert machine.changed_files(job) == own[1:3]
    assert job["left_out"] == [
        "lib/new.py (in a submodule that is not checked out)",
        "tool/ (dependencies or cache)",
        "tool/notes.log (ignored)",
    ]
    for command in ("remove", "restore"):
        machine.cli("worktree", command, job["id"])
    path = Path(job["worktree_path"])
    assert sorted(str(file.relative_to(path)) for file in path.glob("*/**/*") if not file.is_dir()) == own


def test_files_are_kept_and_brought_back_across_disks(tmp_path, monkeypatch):
    def rename_within_a_disk(source, place):
        if source.relative_to(tmp_path).parts[0] != place.relative_to(tmp_path).parts[0]:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        os.replace(source, place)

    top, kept = tmp_path / "one/top", tmp_path / "other/kept"
    write_files(top, {"notes/idea": "mine"})
    monkeypatch.setattr(os, "rename", rename_within_a_disk)
    loose_files.keep([top / "notes/idea"], top, kept)
    assert not (top / "notes/idea").exists()
    loose_files.bring_back(kept, top, tmp_path / "one/draft")
    assert (top / "notes/idea").read_text() == "mine"
