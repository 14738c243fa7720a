"""`pr` pushes what `merge` would land, on the remote's target, and nothing else."""

import subprocess

import pytest

from tests.support.landing import LINES, install, reviewed, with_gh
from tests.support.machine import write_files
from tests.support.programs import need


@pytest.fixture
def env(machine):
    machine.commit({"code": LINES})
    return with_gh(machine)


def there(machine, *arguments):
    return machine.git(*arguments, cwd=machine.folder / "remote.git")


def proposed(machine, job):
    return there(machine, "diff", "--name-only", f"main...{job['branch']}").split()


def push_from_elsewhere(machine, branch, files):
    clone = machine.folder / "colleague"
    if not clone.exists():
        machine.git("clone", "--branch", "main", machine.folder / "remote.git", clone)
    machine.git("fetch", cwd=clone)
    machine.git("switch", "--detach", f"origin/{branch}", cwd=clone)
    commit = machine.commit(files, clone)
    machine.git("push", "origin", f"HEAD:{branch}", cwd=clone)
    return commit


def test_neither_unpushed_commits_nor_uncommitted_files_are_published(machine, env):
    machine.commit({"amended-away": "secret-one\n"})
    first = machine.run("touch a")
    machine.git("reset", "--hard", "HEAD~")
    machine.commit({"unpushed": "secret-two\n"})
    write_files(machine.repo, {"uncommitted": "secret-three\n"})
    job = machine.run("touch b", "--after", first["id"], "--dirty")
    moved_on = push_from_elsewhere(machine, "main", {"theirs": ""})
    machine.cli("pr", job["id"], env=env)
    assert (proposed(machine, job), there(machine, "rev-parse", f"{job['branch']}^@")) == (["a", "b"], moved_on)
    assert "secret" not in there(machine, "log", "--all", "--patch")
    assert (there(machine, "fsck", "--unreachable"), job["id"] in reviewed(machine)) == ("", False)


def test_what_has_been_merged_here_and_not_pushed_is_left_out_as_diff_leaves_it_out(machine, env):
    first = machine.run("touch a")
    second = machine.run("touch b", "--after", first["id"])
    machine.cli("merge", first["id"])
    machine.cli("pr", second["id"], env=env)
    assert proposed(machine, second) == ["b"]
    assert "merged into main already" in machine.cli("pr", first["id"], env=env, code=1).stderr


def test_work_that_builds_on_unpushed_commits_is_refused(machine, env):
    machine.commit({"unpushed": "one\n"})
    job = machine.run("echo two > unpushed")
    assert "push those first" in machine.cli("pr", job["id"], env=env, code=1).stderr
    machine.git("branch", "local")
    assert "origin has no branch local" in machine.cli("pr", job["id"], "--into", "local", env=env, code=1).stderr
    assert there(machine, "branch", "--format=%(refname:short)") == "main"


def test_the_commit_is_the_users_and_passes_their_hooks_confined(machine, env):
    need("bwrap", "ssh-keygen")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", machine.folder / "key"], check=True)
    for name, value in (("commit.gpgSign", "true"), ("gpg.format", "ssh"), ("user.signingKey", machine.folder / "key")):
        machine.git("config", name, value)
    hooks = machine.repo / ".git/hooks"
    install(
        hooks / "pre-commit", f"touch {machine.folder}/escaped; test $(git branch --show-current) != main -a ! -e bad"
    )
    install(
        hooks / "pre-push", 'read _ new _ old; echo "$1 $old"; ! git diff --name-only origin/main $new | grep worse'
    )
    bad, worse, good = (machine.run(f"touch {name}", agent="confined") for name in ("bad", "worse", "good"))
    assert "pre-commit` fails" in machine.cli("pr", bad["id"], env=env, code=1).stderr
    assert "`pre-push` fails" in machine.cli("pr", worse["id"], env=env, code=1).stderr
    assert there(machine, "branch", "--format=%(refname:short)") == "main"
    assert f"origin {'0' * 40}" in machine.cli("pr", good["id"], env=env).stderr
    commit = there(machine, "cat-file", "commit", good["branch"])
    assert "SSH SIGNATURE" in commit and "author Test" in commit and not (machine.folder / "escaped").exists()
    machine.cli("pr", bad["id"], "--no-verify", env=env)
    assert proposed(machine, bad) == ["bad"]


def test_pr_again_adds_to_the_branch_and_keeps_what_others_have_pushed(machine, env):
    job = machine.run("echo one > a; touch debug", "--verify", "true")
    machine.cli("pr", job["id"], env=env)
    assert "; verified" in (machine.folder / "call").read_text()
    first = there(machine, "rev-parse", job["branch"])
    exists = 'a pull request for branch "x" into branch "main" already exists:\nhttps://forge.test/1'
    install(machine.folder / "bin/gh", f"echo \"$@\" > {machine.folder}/call; echo '{exists}' >&2; exit 1")
    assert machine.cli("pr", job["id"], env=env).stdout == "https://forge.test/1\n"
    assert there(machine, "rev-parse", job["branch"]) == first

    push_from_elsewhere(machine, "main", {"theirs": ""})
    machine.cli("pr", machine.resume(job["id"], "echo two > a; rm debug")["id"], env=env)
    assert (proposed(machine, job), there(machine, "rev-parse", f"{job['branch']}^")) == (["a"], first)
    assert "not verified" in (machine.folder / "call").read_text()

    push_from_elsewhere(machine, job["branch"], {"suggested": ""})
    machine.cli("pr", machine.resume(job["id"], "echo three > a")["id"], env=env)
    assert (proposed(machine, job), there(machine, "show", f"{job['branch']}:a")) == (["a", "suggested"], "three")


def test_a_conflict_with_the_remotes_target_is_left_for_the_pull_request_to_show(machine, env):
    job = machine.run("sed -i 1s/l/j/ code")
    push_from_elsewhere(machine, "main", {"code": f"x{LINES}"})
    assert "conflicts with origin/main in code" in machine.cli("pr", job["id"], env=env).stderr
    assert there(machine, "rev-parse", f"{job['branch']}^") == job["base"]


def test_branch_continues_the_remotes_and_a_failed_job_needs_a_yes(machine, env):
    machine.git("push", "origin", "main:feature")
    theirs = push_from_elsewhere(machine, "feature", {"begun": ""})
    machine.git("fetch")
    job = machine.run("mv begun finished; false", "--branch", "feature", status="failed")
    assert job["base"] == theirs
    assert "--yes" in machine.cli("pr", job["id"], env=env, code=1).stderr
    machine.cli("pr", job["id"], "--yes", env=env)
    assert (proposed(machine, job), there(machine, "rev-parse", "feature^")) == (["finished"], theirs)


def test_pr_again_takes_back_all_that_a_resume_has_undone(machine, env):
    job = machine.run("touch secret")
    machine.cli("pr", job["id"], env=env)
    machine.cli("pr", machine.resume(job["id"], "rm secret", "--name", "Take it back")["id"], env=env)
    assert (proposed(machine, job), there(machine, "log", "-1", "--format=%s", job["branch"])) == ([], "Take it back")


def test_pr_again_keeps_what_someone_has_amended_into_our_commit(machine, env):
    job = machine.run("touch a")
    machine.cli("pr", job["id"], env=env)
    machine.git("clone", "--branch", job["branch"], machine.folder / "remote.git", clone := machine.folder / "clone")
    (clone / "fix").touch()
    for command in ("add fix", "commit --amend --no-edit", "push --force"):
        machine.git(*command.split(), cwd=clone)
    machine.cli("pr", machine.resume(job["id"], "touch b")["id"], env=env)
    assert proposed(machine, job) == ["a", "b", "fix"]


def test_a_continued_branch_gets_the_jobs_merge_of_the_target_and_must_have_been_pushed(machine, env):
    machine.git("switch", "--create", "feature")
    machine.commit({"code": f"feature\n{LINES}"})
    machine.git("switch", "main")
    machine.commit({"code": f"main\n{LINES}"})
    machine.git("push", "origin", "main")
    job = machine.run("git merge main; sed -i '/^[<=>]/d' code; git commit -qam Merge", "--branch", "feature")
    advice = machine.cli("pr", job["id"], env=env, code=1).stderr
    machine.git(*advice.split("`")[1].split()[1:])
    machine.cli("pr", job["id"], env=env)
    assert there(machine, "rev-parse", "feature^@").split() == [job["base"], machine.git("rev-parse", "main")]
    assert there(machine, "show", "feature:code").startswith("feature\nmain\nline")
