"""Where a job works, and that the project can run there."""

import os
import shutil
from pathlib import Path

import pytest

from coding_jobs.testing import Run, Write
from tests.support.machine import write_files
from tests.support.programs import need

FILE_PROTOCOL = '[protocol "file"]\nallow = always\n'


@pytest.fixture(autouse=True)
def sandbox():
    need("bwrap")


def test_read_only_is_the_default_for_safe_and_implies_it(machine):
    assert machine.run("ls", "--permission-level", "safe")["workspace"] == "read-only"
    job = machine.run("touch a", "--workspace", "read-only", status="failed")
    assert (job["permission_level"], job["changes"]["files"]) == ("safe", 0)


def test_current_works_in_the_users_checkout_one_job_at_a_time_and_commits_nothing(machine):
    write_files(machine.repo, {"mine.txt": "the user's\n", ".coding-jobs.toml": ""})
    head, index = machine.git("rev-parse", "HEAD"), (machine.repo / ".git/index").read_bytes()
    script = (
        "echo first >> log; echo up; until [ -e go ]; do sleep 0.02; done; rm go; echo x > .coding-jobs.toml; git add ."
    )
    first = machine.start(f"{script}; echo first-done >> log", "--workspace", "current", agent="confined")
    machine.wait_for_line(first, "up")
    second = machine.start("echo second >> log", "--workspace", "current")
    assert first in machine.show(second)["waiting_for"]
    (machine.repo / "go").touch()
    machine.wait(second)
    assert (machine.repo / "log").read_text() == "first\nfirst-done\nsecond\n"
    assert (machine.git("rev-parse", "HEAD"), (machine.repo / ".git/index").read_bytes()) == (head, index)
    assert (machine.git("branch", "--list", "cj/*"), (machine.repo / ".coding-jobs.toml").read_text()) == ("", "")
    job = machine.show(first)
    assert (job["commit"], job["worktree_path"], job["changes"]["insertions"]) == (None, str(machine.repo), 2)
    assert [line for line in machine.cli("diff", second).stdout.splitlines() if line[0] in "+-"][2:] == ["+second"]
    for command in (["merge", first], ["worktree", "remove", first]):
        assert "your own checkout" in machine.cli(*command, code=1).stderr


def test_dirty_starts_from_what_the_user_sees_and_leaves_their_index_alone(machine):
    machine.commit({"gone.txt": "x", ".gitignore": "*.log\n"})
    write_files(machine.repo, {"README.md": "staged\n"})
    machine.git("add", "README.md")
    write_files(machine.repo, {"README.md": "edited\n", "new.txt": "untracked\n", "a.log": "ignored"})
    (machine.repo / "gone.txt").unlink()
    index = (machine.repo / ".git/index").read_bytes()
    started = machine.cli("start", "cat README.md new.txt; ls; touch own.txt", "--agent", "sh", "--dirty")
    job = machine.wait(started.stdout.strip())
    assert job["result"].split() == ["edited", "untracked", "README.md", "new.txt"]
    assert started.stderr == "note: --dirty takes these untracked files: new.txt.\n"
    assert machine.changed_files(job) == ["own.txt"]
    assert (machine.repo / ".git/index").read_bytes() == index


def test_a_retained_worktree_takes_a_new_job_with_a_session_of_its_own(machine, model):
    need("claude")
    model.script(Write("a.txt", "a\n"))
    first = machine.run("Plant a quince", agent="claude-code")
    second = machine.run("cp a.txt b.txt", "--worktree", first["worktree_id"][:-2], cwd=machine.folder)
    assert machine.changed_files(second) == ["a.txt", "b.txt"]
    third = machine.resume(first["id"], "Go on")
    assert (third["session_id"], third["commit"]) == (first["session_id"], second["commit"])


def test_branch_names_the_jobs_branch_and_never_resets_one(machine):
    assert machine.run("touch a", "--branch", "feature/a")["branch"] == "feature/a"
    for branch, cause in (("feature/a", "checked out"), ("main", "checked out"), ("a..b", "cannot be the name")):
        assert cause in machine.cli("start", "true", "--agent", "sh", "--branch", branch, code=2).stderr
    machine.git("branch", "old")
    machine.commit({"later": "x"})
    job = machine.run("ls; touch b", "--branch", "old")
    assert job["result"] == "README.md"
    machine.cli("merge", job["id"])
    assert machine.git("rev-parse", "old") == job["commit"]


def test_one_job_over_several_repositories(machine, model, agent):
    library = machine.make_repo("library")
    machine.commit({"AGENTS.md": "library-marker", ".coding-jobs.toml": 'verify = "test -e l.txt"'}, library)
    model.script(Write("lib/l.txt", "l\n"), Run("git -C lib status -s > repo/r.txt; echo s > stray.txt"))
    job = machine.run("Change both", "--root", f"lib={library}", agent=agent)
    assert "library-marker" in model.requests[0].text
    assert (job["changes"]["files"], job["verify"]["passed"]) == (2, True)
    assert job["left_out"] == ["stray.txt (in no repository)"]
    assert "+++ b/lib/l.txt" in machine.cli("diff", job["id"]).stdout
    machine.cli("merge", job["id"])
    assert ("l.txt" in (machine.repo / "r.txt").read_text(), (library / "l.txt").exists()) == (True, True)
    assert machine.git("worktree", "list", cwd=library).count("\n") == 0


@pytest.mark.parametrize("is_checked_out", [True, False])
def test_submodules_are_populated_and_work_in_them_is_committed(machine, is_checked_out):
    (machine.user_home / ".gitconfig").write_text(machine.identity + FILE_PROTOCOL)
    inner, outer = machine.make_repo("inner"), machine.make_repo("outer")
    for parent, child, path in ((outer, inner, "deps/inner"), (machine.repo, outer, "outer")):
        machine.git("submodule", "add", f"../{child.name}", path, cwd=parent)
        machine.commit({}, parent)
    machine.git("submodule", *(["update", "--init", "--recursive"] if is_checked_out else ["deinit", "--all"]))
    config = (machine.repo / ".git/config").read_text()
    job = machine.run(
        "cd outer/deps/inner && git log --oneline >&2 && cat README.md && echo x > new.txt", agent="confined"
    )
    assert (job["result"], job["warnings"], machine.changed_files(job)) == ("hello", [], ["outer"])
    assert (machine.repo / ".git/config").read_text() == config
    machine.cli("worktree", "remove", job["id"])
    assert machine.resume(job["id"], "cat outer/deps/inner/new.txt")["result"] == "x"


def test_lfs_files_are_populated_and_stored_as_pointers(machine):
    need("git-lfs")
    machine.git("lfs", "install")
    machine.commit({".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "a.bin": "large"})
    job = machine.run("cat a.bin; echo more > b.bin", agent="confined")
    assert job["result"] == "large"
    assert machine.committed(job, "b.bin").startswith("version ")
    machine.cli("merge", job["id"])
    assert (machine.repo / "b.bin").read_text() == "more\n"


def test_included_files_are_copied_in_and_reach_neither_a_commit_nor_redis(machine):
    machine.commit({".gitignore": ".env\n*.local\n", ".worktreeinclude": b"\xef\xbb\xbf.env\r\nconf/*\r\n"})
    write_files(
        machine.repo, {".env": "API_TOKEN=included-secret\n", "conf/a.local": "a", "conf/untracked": "", "b.local": ""}
    )
    job = machine.run("cat .env; ls -A . conf | tr '\\n' ' '; rm .gitignore")
    assert job["result"].split() == [
        "API_TOKEN=[redacted]",
        ".:",
        ".env",
        ".git",
        ".gitignore",
        ".worktreeinclude",
        "README.md",
        "conf",
        "conf:",
        "a.local",
    ]
    assert machine.changed_files(job) == [".gitignore"]
    machine.cli("worktree", "remove", job["id"])
    assert machine.changed_files(machine.resume(job["id"], "test -e .env")) == [".gitignore"]
    assert not any(b"included-secret" in path.read_bytes() for path in machine.home.state.rglob("*") if path.is_file())


def test_setup_runs_once_confined_without_credentials_and_shows_its_output(machine):
    machine.configure('agents.confined.extra_env.AGENT_KEY = "not-for-setup"\n')
    setup = f"echo key=$AGENT_KEY passed=$PASSED; echo once >> ready; touch {machine.folder}/escaped || true"
    machine.commit({".coding-jobs.toml": f"setup = '{setup}'", ".gitignore": "ready\n"})
    job = machine.run("cat ready", "--env", "PASSED", agent="confined", env={"PASSED": "1"})
    assert "key= passed=1" in job["tail"]
    assert not (machine.folder / "escaped").exists()
    assert machine.resume(job["id"])["result"] == "once"


def test_a_configured_setup_that_fails_hangs_or_has_no_sandbox_stops_the_job(machine):
    need("claude")
    failed = machine.run("touch ran", env={"CODING_JOBS_SETUP": "echo broken; false"}, status="failed")
    assert (failed["reason"], failed["changes"]["files"]) == ("setup_failed", 0)
    assert "broken" in failed["error"]
    machine.configure('check_timeout = "1s"\nsetup = "sleep 600"\n')
    hung = machine.run("true", status="failed")
    assert "check_timeout" in hung["error"]
    assert machine.processes_of(hung["id"]) == []
    refusal = machine.cli("start", "Go", "--agent", "claude-code", env=machine.without_sandbox(), code=1)
    assert "setup and verify cannot run without a sandbox" in refusal.stderr


def test_without_a_setup_the_lock_files_install_runs_and_its_failure_only_warns(machine):
    need("npm")
    package = '{"name": "p", "scripts": {"postinstall": "touch installed"}}'
    machine.commit({"package.json": package, "package-lock.json": '{"lockfileVersion": 3, "packages": {"": {}}}'})
    machine.commit({".npmrc": "audit=false\nupdate-notifier=false\noffline=true\n"})
    job = machine.run("test -e installed", agent="confined")
    assert "setup, as the project's files suggest: $ npm ci" in machine.log(job["id"])
    machine.commit({"package-lock.json": "broken"})
    assert "`npm ci` failed" in machine.run("true", agent="confined")["warnings"][0]


def test_jobs_that_run_at_once_get_different_free_ports(machine):
    jobs = [machine.start("echo $CODING_JOBS_PORT_RANGE > ports; echo up; sleep 600") for _ in range(2)]
    ranges = []
    for job_id in jobs:
        machine.wait_for_line(job_id, "up")
        first, last = map(int, machine.wait_for_file(job_id, "ports").read_text().split("-"))
        ranges.append(set(range(first, last + 1)))
    assert (len(ranges[0]), ranges[0] & ranges[1]) == (10, set())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dirty", "--base", "HEAD"], "cannot be combined"),
        (["--workspace", "current", "--branch", "b"], "cannot be combined"),
        (["--worktree", "wt_nope"], "worktree list"),
        (["--root", "lib"], "NAME=PATH"),
        (["--root", "a=.", "--root", "b=."], "same repository"),
        (["--target", "nope"], "no branch 'nope'"),
        (["--after", "cj_nope"], "no job"),
        (["--agent", "confined"], "--best-of 2"),
    ],
)
def test_options_that_do_not_fit_are_bad_input(machine, arguments, words):
    assert words in machine.cli("start", "true", "--agent", "sh", *arguments, code=2).stderr
    assert os.listdir(Path(machine.repo, ".git/refs/heads")) == ["main"]


def test_what_setup_changed_is_not_the_agents_work_until_it_changes_that_too(machine):
    settings = 'setup = "echo gen > made.lock; echo gen > README.md"\nverify = "touch junk"'
    machine.commit({".coding-jobs.toml": settings})
    job = machine.run("true")
    assert (job["changes"]["files"], Path(job["worktree_path"], "README.md").read_text()) == (0, "gen\n")
    assert sorted(job["left_out"]) == ["README.md (changed by setup)", "made.lock (changed by setup)"]
    machine.cli("worktree", "remove", job["id"])
    assert machine.changed_files(machine.resume(job["id"], "echo own >> README.md")) == ["README.md"]


def test_a_worktree_deleted_by_hand_gets_its_included_files_again(machine):
    machine.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n", ".env": "A=1"})
    job = machine.run("true")
    shutil.rmtree(job["worktree_path"])
    assert machine.resume(job["id"], "cat .env")["result"] == "A=1"
