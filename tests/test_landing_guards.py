"""What merge and pr must not land, move or run."""

from pathlib import Path

import pytest

from coding_jobs.testing import Run, Say
from tests.support.landing import LINES, blocked, install, reviewed, with_gh
from tests.support.machine import write_files
from tests.support.programs import need


def test_unfinished_git_work_on_either_side_is_refused(machine):
    machine.git("branch", "old")
    job, other = machine.run("echo work > w"), machine.run("touch x")
    path, stop = job["worktree_path"], ("-c", "sequence.editor=echo break >", "rebase", "--interactive", "HEAD")
    assert "in a job's worktree" in blocked(machine, job["id"], "--into", other["branch"])
    for place in (path, machine.repo):
        machine.git(*stop, cwd=place)
        assert "`git rebase --continue`" in blocked(machine, job["id"])
        machine.git("rebase", "--abort", cwd=place)
    machine.git("switch", "old", cwd=path)
    assert f"git switch {job['branch']}" in machine.cli("worktree", "remove", job["id"], code=1).stderr


def test_conflicts_that_the_agent_left_alone_do_not_land(machine, model):
    need("claude", "bwrap")
    machine.commit({"crlf": b"a\r\n", "binary": b"a\0", "old": LINES, "gone": "a\n"})
    machine.commit({"dropped": ""})
    model.script(
        Run(r"printf 'b\r\n' > crlf; printf 'b\0' > binary; mv old new; sed -i 1s/l/b/ new; rm gone"), Say(".")
    )
    job, later = machine.run("Go", agent="claude-code"), machine.run("touch later")
    machine.git("reset", "--hard", "HEAD~")
    machine.commit({"crlf": b"c\r\n", "binary": b"c\0", "old": "c" + LINES, "gone": "c\n"})
    model.script(Run("echo more | tee -a crlf new"), Say("."))
    handed = machine.cli("merge", job["id"], later["id"], "--into", "main", "--keep", "--resolve")
    idle = machine.wait(handed.stdout.strip())
    assert handed.stderr.endswith(f"coding-jobs merge {idle['id']} {later['id']} --into main --keep\n")
    assert reviewed(machine)[idle["id"]]["unresolved"] == ["binary", "crlf", "gone", "new"]
    assert "conflict markers in crlf, new" in machine.cli("pr", idle["id"], code=1).stderr
    write_files(Path(idle["worktree_path"]), {"crlf": "both", "new": "both"})
    assert "never touched the conflict in binary;" in machine.cli("merge", idle["id"], "--accept=gone", code=1).stderr
    machine.cli("merge", idle["id"], "--accept=gone", "--accept=binary", "--no-squash")
    assert machine.git("log", "--full-history", "--", "dropped") == ""


def test_only_the_jobs_own_changes_and_its_dependencies_land(machine):
    machine.commit({"secret.txt": "key\n"})
    first = machine.run("touch a")
    machine.git("reset", "--hard", "HEAD~")
    second = machine.run("touch b", "--after", first["id"])
    assert "Add secret.txt" in blocked(machine, first["id"], "--no-squash")
    assert "needed no commit" in machine.cli("merge", second["id"], first["id"]).stdout
    assert machine.git("ls-files").split() == ["README.md", "a", "b"]


def test_a_reverted_result_is_not_reported_as_merged(machine):
    job = machine.run("echo a > a")
    machine.cli("merge", job["id"], "--keep")
    machine.git("revert", "--no-edit", "HEAD")
    assert "was reverted" in blocked(machine, job["id"])


def test_the_targets_attributes_decide_how_files_merge(machine):
    machine.commit(
        {".gitattributes": "lock -merge\n", "d/.gitattributes": "log merge=union", "d/log": "", "lock": LINES}
    )
    union, locked = machine.run("echo job > d/log"), machine.run("sed -i 1s/l/j/ lock; rm .gitattributes")
    machine.commit({"d/log": "mine\n", "lock": LINES + "mine\n"})
    message = blocked(machine, locked["id"])
    assert ("in lock" in message, "--resolve" in message) == (True, False)
    machine.cli("merge", union["id"])
    assert (machine.repo / "d/log").read_text() == "mine\njob\n"


def test_no_repository_moves_while_another_cannot(machine):
    other = machine.make_repo("other")
    job = machine.run("touch repo/x b/ignored b/folder; mkdir b/file; touch b/file/x", "--root", f"b={other}")
    write_files(other, {".git/info/exclude": "*\n", "ignored": "", "folder/mine": "", "file": ""})
    assert "file, folder/mine, ignored" in blocked(machine, job["id"])
    machine.git("clean", "-fdx", cwd=other)
    (other / ".git/refs/heads/main.lock").touch()
    assert f"Nothing is merged, since main in {other} could not move" in blocked(machine, job["id"])
    assert (machine.git("status", "--porcelain", cwd=other), (other / ".git/refs/heads/main.lock").exists()) == (
        "",
        True,
    )


def test_work_in_a_submodule_is_shown_and_put_on_a_branch(machine):
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", machine.make_repo("library"), "lib")
    machine.commit({})
    job = machine.run("echo fix > lib/README.md")
    assert "+++ b/lib/README.md\n@@ -1 +1 @@\n-hello\n+fix" in machine.cli("diff", job["id"]).stdout
    advice = machine.cli("merge", job["id"]).stderr
    machine.git(*advice.split("`")[1].split()[1:])
    assert (
        machine.git("show", f"{machine.git('rev-parse', 'HEAD:lib')}:README.md", cwd=machine.folder / "library")
        == "fix"
    )


def test_pr_pushes_lfs_objects(machine):
    need("git-lfs")
    machine.git("lfs", "install")
    machine.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    machine.cli("pr", machine.run("echo data > x.bin")["id"], env=with_gh(machine))
    assert [path.read_text() for path in machine.folder.glob("remote.git/lfs/objects/*/*/*")] == ["data\n"]


@pytest.mark.parametrize(
    ("verify", "setup", "setups"),
    [("", "ls", 1), ("test -e x0 -a -e x2 -a ! -e junk", "true", 1), ("test -e x2", "ls", 2)],
)
def test_hooks_see_the_target_and_its_config_and_share_one_scratch_worktree(machine, verify, setup, setups):
    need("bwrap")
    machine.commit({".coding-jobs.toml": f'setup = "{setup}; echo was-set-up"'})
    machine.git("switch", "--create", "feature")
    machine.git("config", "my.style", "value")
    install(
        machine.repo / ".git/hooks/pre-commit", "touch junk; echo $(git branch --show-current) $(git config my.style)"
    )
    ids = [machine.start(f"touch x{n}", "--verify", verify and "true") for n in range(2)]
    ids.append(machine.start("touch x2", "--verify", verify and f"test ! -e x1 || {verify}"))
    machine.cli("wait", *ids)
    lines = machine.cli("merge", *ids).stderr.splitlines()
    assert (lines.count("feature value"), lines.count("was-set-up")) == (3, setups)


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_git_was_told_not_to_see_is_never_overwritten(machine, flag):
    machine.commit({"settings": "a\nb\n"})
    job = machine.run("echo c >> settings")
    machine.git("update-index", flag, "settings")
    write_files(machine.repo, {"settings": "a\n"})
    assert "your uncommitted changes to settings" in blocked(machine, job["id"])
    assert (machine.repo / "settings").read_text() == "a\n"


def test_resolve_keeps_the_targets_update_of_a_submodule(machine, model):
    need("claude", "bwrap")
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", machine.make_repo("library"), "lib")
    machine.commit({})
    model.script(Run("echo job > README.md"), Say("."), Run("echo both > README.md"), Say("."))
    job, newer = machine.run("Go", agent="claude-code"), machine.commit({"new": ""}, machine.repo / "lib")
    machine.commit({"README.md": "user\n"})
    machine.cli("merge", machine.wait(machine.cli("merge", job["id"], "--resolve").stdout.strip())["id"])
    assert (machine.git("rev-parse", "main:lib"), machine.git("show", "main:README.md")) == (newer, "both")
