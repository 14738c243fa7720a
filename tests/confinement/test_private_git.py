"""The git that commands have, and how their commits reach the job's branch."""

import os
import subprocess
from pathlib import Path

import pytest

from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.sandbox.git_access import GitAccess
from tests.support.machine import write_files
from tests.support.programs import need

COMMIT = 'c() { echo "$2" > "$1"; git add "$1"; git commit -qm "$2"; }\n'


def run(machine, commands, *options, **settings):
    return machine.run(COMMIT + commands, "--name", "The rest", *options, agent="confined", **settings)


def subjects(machine, job):
    return set(machine.git("log", "--format=%s", f"{job['base']}..{job['branch']}").splitlines())


def test_commits_arrive_and_the_users_refs_config_and_stash_stay(machine):
    machine.git("remote", "add", "origin", "https://me:hunter2@forge.test/repo")
    for key in ("http.extraHeader", "github.token", "sendemail.smtpPass", "url.https://hunter2@forge.test.insteadOf"):
        machine.git("config", key, "hunter2")
    machine.git("tag", "--annotate", "--message=v1", "v1")
    write_files(machine.repo, {"README.md": "hunter2\n", ".env": "hunter2\n"})
    machine.git("stash")
    before = machine.git("for-each-ref"), (machine.repo / ".git/config").read_text()
    job = run(
        machine,
        f"""git stash list; git config -l | grep -e hunter -e forge; cat {machine.repo}/.env {machine.repo}/.git/config
        git describe; c a one; c b two; git tag v2; git branch -f main
        git config core.fsmonitor 'touch {machine.folder}/ran'
        git gc -q; git worktree add -q /tmp/other; echo rest > c""",
    )
    assert job["result"] == "remote.origin.url=https://forge.test/repo\nv1"
    assert machine.git("log", "--format=%s by %an", f"main..{job['branch']}").splitlines() == [
        *("The rest by coding-jobs", "two by Test", "one by Test")
    ]
    refs = "\n".join(line for line in machine.git("for-each-ref").splitlines() if job["branch"] not in line)
    assert (refs, (machine.repo / ".git/config").read_text()) == before
    assert machine.git("status", "--short", "--branch", cwd=job["worktree_path"]) == f"## {job['branch']}"
    assert not (machine.folder / "ran").exists()
    machine.cli("merge", job["id"])
    assert [(machine.repo / name).read_text() for name in "abc"] == ["one\n", "two\n", "rest\n"]
    assert list(machine.home.private_git.glob(f"{job['worktree_id']}*")) == []


STATES = {
    "another branch": ("git switch -qc mine; c a one; c b two", {"one", "two"}),
    "detached": ("c a one; git switch -q --detach; c b two", {"one", "two"}),
    "back in time": ("c a one; c b two; git switch -q --detach HEAD~", {"one", "two", "The rest"}),
    "amended": ("c a one; git commit -q --amend -m better", {"better"}),
    "the base amended": ("c a one; git reset -q --soft HEAD~; git commit -q --amend -m better", {"better", "Join"}),
    "in a rebase": ("c a one; c a two; git rebase --onto HEAD~2 HEAD~", {"one", "two"}),
    "locked": ("c a one; d=$(git rev-parse --git-dir); touch $d/index.lock $d/HEAD.lock", {"one"}),
    "HEAD ruined": ("c a one; d=$(git rev-parse --git-dir); rm $d/HEAD $d/config; mkfifo $d/HEAD $d/config", {"one"}),
    "a broken side branch": ("c a one; printf '%040d' 1 > $(git rev-parse --git-dir)/refs/heads/side", {"one"}),
    "all gone": ("c a one; rm -rf $(git rev-parse --git-dir)/*", {"The rest"}),
}


@pytest.mark.parametrize("state", STATES)
def test_whatever_state_git_is_left_in(machine, state):
    commands, expected = STATES[state]
    job = run(machine, f"{commands}; true")
    assert {subject.partition(" the agent's")[0] for subject in subjects(machine, job)} == expected
    assert machine.git("status", "--porcelain", cwd=job["worktree_path"]) == ""
    again = machine.resume(job["id"], COMMIT + "git add -A; GIT_EDITOR=true git rebase --continue; c z later")
    assert ("later" in subjects(machine, again), "one" in subjects(machine, again)) == (
        True,
        "one" in expected and state != "in a rebase",
    )


def test_a_resumed_job_sees_what_was_committed_meanwhile_and_not_what_was_dropped(machine):
    first = run(machine, "c a one; c b two; git config my.note kept")
    machine.git("reset", "--hard", "HEAD~", cwd=first["worktree_path"])
    machine.commit({"theirs": ""}, Path(first["worktree_path"]))
    machine.commit({"on-main": ""})
    job = machine.resume(
        first["id"], "git log --format=%s -2; git log --format=%s -1 main; git config my.note; git status -s"
    )
    assert job["result"].splitlines() == ["Add theirs", "one", "Add on-main", "kept"]
    assert subjects(machine, job) == {"one", "Add theirs"}


def test_a_resumed_job_can_rewrite_its_commits_until_something_builds_on_them(machine):
    first = run(machine, "c a one")
    machine.commit({"on-main": ""})
    second = machine.resume(first["id"], "echo two > a; git commit -qa --amend -m two; git rebase -q main")
    assert machine.git("log", "--format=%s", f"main..{first['branch']}") == "two"
    assert machine.git("for-each-ref", "--contains", first["commit"], "refs/coding-jobs/aside")
    machine.cli("merge", second["id"], "--keep")
    third = machine.resume(second["id"], "echo three > a; git commit -qa --amend -m three")
    assert machine.git("merge-base", second["commit"], third["commit"]) == second["commit"]
    machine.cli("merge", third["id"])
    assert (machine.repo / "a").read_text() == "three\n"


def test_the_users_hooks_see_the_agents_commits(machine):
    write_files(machine.repo, {".git/hooks/commit-msg": '#!/bin/sh\ngrep -q ^fix "$1"\n'})
    (machine.repo / ".git/hooks/commit-msg").chmod(0o755)
    assert subjects(machine, run(machine, "c a wrong; c a fixed")) == {"fixed"}


def test_commits_outlast_a_killed_runner(machine):
    job_id = machine.start(COMMIT + "c a one; touch ready; sleep 600", agent="confined")
    machine.wait_for_file(job_id, "ready")
    machine.runner(job_id).kill()
    assert "one" in subjects(machine, machine.wait(job_id, "orphaned"))


def test_a_stash_and_a_side_branch_are_kept_and_named(machine):
    job = run(
        machine,
        "git switch -qc side; c a aside; git switch -q -; for n in 1 2; do echo $n > README.md; git stash -q; done",
    )
    refs = [warning.rpartition(" ")[2].rstrip(".") for warning in job["warnings"]]
    assert sorted(machine.git("show", f"{ref}:README.md") for ref in refs) == ["1", "2", "hello"]
    assert job["changes"]["files"] == 0


def test_what_a_checkpoint_leaves_out_is_in_none_of_the_agents_commits(machine):
    machine.commit(
        {".gitignore": ".env\n", ".worktreeinclude": ".env\n", ".coding-jobs.toml": 'setup = "echo x >>README.md"'}
    )
    write_files(machine.repo, {".env": "KEY=hunter2\n"})
    unfit = f"mkdir node_modules; touch node_modules/a; truncate -s 51M big; ln -s {machine.repo} link"
    job = run(machine, f"{unfit}; echo a > a; git add -Af; git commit -qm one; c b two")
    assert subjects(machine, job) == {"one", "two"}
    assert machine.git("log", "--format=", "--name-only", f"main..{job['branch']}").split() == ["b", "a"]
    assert len(job["left_out"]) == 4


def test_a_commit_that_git_does_not_accept_costs_no_file(machine):
    tree = "$(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD^{tree}) | git mktree)"
    job = run(machine, f"echo a > a; git update-ref HEAD $(git commit-tree -p HEAD -m bad {tree})")
    assert (subjects(machine, job), machine.changed_files(job)) == ({"The rest"}, ["a"])
    assert "does not accept" in job["warnings"][0]


def test_what_the_agent_has_made_sparse_is_not_deleted(machine):
    machine.commit({"a/x": "", "b/y": "", "b/z": ""})
    job = run(machine, "git rm -q b/z; git commit -qm one; git sparse-checkout set a; c a/new two")
    assert machine.git("ls-tree", "-r", "--name-only", job["branch"]).split() == ["README.md", "a/new", "a/x", "b/y"]


def test_what_verify_commits_is_not_taken(machine):
    job = run(
        machine, "c a one", "--verify", "git log -1 --format=%s | grep -x one && git commit --allow-empty -m check"
    )
    assert subjects(machine, machine.resume(job["id"], "true")) == {"one"}


def test_submodules_and_lfs(machine):
    need("git-lfs")
    machine.git("lfs", "install")
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", machine.make_repo("library"), "lib")
    machine.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "first"})
    machine.commit({"old.bin": "second"})
    inner = "cd lib; c inner in-lib; cd ..; git commit -qam 'Move lib'"
    job = run(
        machine,
        f"git restore -s HEAD~ old.bin; cat old.bin; git restore old.bin; c new.bin large; c new.bin larger; {inner}",
    )
    assert (job["result"], subjects(machine, job)) == ("first", {"large", "larger", "Move lib"})
    assert (
        machine.git(
            "log", "-1", "--format=%s", machine.git("rev-parse", f"{job['branch']}:lib"), cwd=machine.repo / "lib"
        )
        == "in-lib"
    )
    assert machine.git("cat-file", "--filters", f"{job['branch']}~2:new.bin") == "large"


def test_a_partial_clone_has_the_files_of_its_history(machine):
    machine.git("config", "uploadpack.allowFilter", "true")
    machine.commit({"README.md": "later\n"})
    machine.git("clone", "--quiet", "--filter=blob:none", f"file://{machine.repo}", clone := machine.folder / "partial")
    commands = "git show HEAD~:README.md; git symbolic-ref --short refs/remotes/origin/HEAD"
    assert run(machine, commands, cwd=clone)["result"] == "hello\norigin/main"


def test_in_the_users_checkout_git_only_reads(machine):
    machine.git("remote", "add", "origin", "https://me:hunter2@forge.test/repo")
    machine.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", machine.make_repo("library"), "lib")
    machine.git("remote", "set-url", "origin", "https://me:hunter2@forge.test/lib", cwd=machine.repo / "lib")
    machine.git("commit", "--message=Add lib")
    write_files(machine.repo, {"README.md": "edited\n"})
    job = run(
        machine,
        "git stash -q; git status -suno; git remote get-url origin; git -C lib log --format=%s; ! grep -r hunt .git",
        "--workspace",
        "current",
    )
    assert job["result"].splitlines() == [" M README.md", "https://forge.test/repo", "Add README.md"]


def test_without_mounts_a_wrapper_leads_git_to_the_private_directory(machine):
    job = machine.store.get(run(machine, "mkdir sub; touch sub/a")["id"])
    access = GitAccess(
        workspace := Workspace(machine.home, job, machine.env), may_write=True, takes_commits=True, writable=[]
    )
    write_files(machine.folder, {"bin/git": access.wrapper(machine.env["PATH"])})
    os.chmod(machine.folder / "bin/git", 0o700)
    commands = COMMIT + "cd sub; c b one; git init -q other; git -C other rev-parse --git-dir; rm -rf other"
    environment = machine.env | {"PATH": f"{machine.folder}/bin:{machine.env['PATH']}"}
    done = subprocess.run(["sh", "-c", commands], cwd=workspace.path, env=environment, capture_output=True, text=True)
    assert (done.stdout, machine.git("rev-parse", job.branch)) == (".git\n", job.commit)
    workspace.checkpoint()
    assert machine.git("log", "-1", "--format=%s", job.branch) == "one"
