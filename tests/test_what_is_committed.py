"""A commit holds the work, and only the work."""

from pathlib import Path

import pytest

from tests.support.gates import Gate
from tests.support.landing import blocked, reviewed
from tests.support.machine import write_files


def test_links_to_the_checkout_or_in_place_of_an_ignored_folder_are_left_out(machine):
    machine.commit({".gitignore": "data/\n.venv/\ncache/\n"})
    write_files(machine.repo, {"data/precious": "x", ".venv/bin/python": "x"})
    links = f"ln -s {machine.repo}/data .; ln -s $(realpath --relative-to . {machine.repo}/.venv) .; ln -s /opt cache"
    job = machine.run(f"{links}; git add data; ln -s README.md fine")
    assert machine.changed_files(job) == ["fine"]
    assert sorted(line.split()[0] for line in job["left_out"]) == [".venv", "cache", "data"]
    committed = machine.run(f"{links}; git add -A; git commit -qm Links")
    assert "has committed .venv, cache, data" in blocked(machine, committed["id"])


def test_source_that_an_ignore_rule_matches_is_named_and_stays_in_review(machine):
    machine.commit({".gitignore": "lib/\n*.log\n"})
    job = machine.run("mkdir -p src/lib; touch src/app.py src/lib/util.py run.log")
    only = machine.run("mkdir lib; touch lib/only.py")
    assert reviewed(machine)[job["id"]]["left_out"] == ["src/lib/util.py (ignored)", "run.log (ignored)"]
    assert "left out lib/only.py (ignored)" in machine.cli("review").stdout
    assert "git add -f" in blocked(machine, only["id"])
    assert "src/lib/util.py (ignored), run.log (ignored)" in machine.cli("merge", job["id"]).stderr
    assert job["id"] in reviewed(machine)
    machine.git("add", "-f", "src/lib/util.py", cwd=job["worktree_path"])
    assert "run.log (ignored)" in machine.cli("merge", job["id"]).stderr
    assert ((machine.repo / "src/lib/util.py").exists(), list(reviewed(machine))) == (True, [only["id"]])
    assert not Path(job["worktree_path"]).exists()


def test_a_file_that_is_ignored_and_removed_from_the_index_stays_out(machine):
    machine.commit({"secret.env": "key\n"})
    job = machine.run("echo secret.env > .gitignore; git rm -q --cached secret.env")
    assert machine.git("diff", "--name-status", job["base"], job["commit"]).split() == [
        "A",
        ".gitignore",
        "D",
        "secret.env",
    ]


@pytest.mark.parametrize("rule", ["text eol=crlf", "text eol=lf", "text", "text=auto"])
def test_an_idle_job_leaves_line_ends_alone(machine, rule):
    machine.commit({"crlf.bat": b"a\r\nb\r\n", "mixed.bat": b"a\r\nb\n", "lf.bat": b"a\n"})
    write_files(machine.repo, {".gitattributes": f"*.bat {rule}\n"})
    machine.git("add", ".gitattributes")
    machine.git("commit", "--message", "Add a rule")
    job = machine.run("touch *.bat")
    assert (job["commit"], machine.cli("diff", job["id"]).stdout) == (job["base"], "")
    assert machine.changed_files(machine.resume(job["id"], "echo c >> crlf.bat")) == ["crlf.bat"]


@pytest.mark.parametrize("step", ["setup", "verify"])
@pytest.mark.parametrize("with_keeper", [False, True])
def test_what_setup_or_verify_wrote_is_not_committed_when_the_runner_is_killed(machine, step, with_keeper):
    gate = Gate(machine.folder / "gate")
    machine.commit({".coding-jobs.toml": f'{step} = "echo junk | tee -a README.md junk; {gate}"\n'})
    job_id = machine.start("touch work")
    gate.wait()
    runner = machine.runner(job_id)
    for process in [runner.parent()] * with_keeper + [runner]:
        process.kill()
    assert machine.changed_files(machine.wait(job_id, "orphaned")) == ["work"] * (step == "verify")
    gate.open()
    assert machine.changed_files(machine.resume(job_id, "touch work")) == ["work"]


def test_a_base_that_names_a_branch_of_the_users_is_the_target(machine):
    machine.git("branch", "release")
    machine.git("tag", "v1")
    machine.git("remote", "add", "origin", machine.repo)
    machine.git("fetch", "origin")
    machine.git("switch", "--create", "elsewhere")
    started = machine.cli("start", "touch fix", "--agent", "sh", "--base", "release")
    job = machine.wait(started.stdout.strip())
    assert "is release" in started.stderr
    assert "target         release" in machine.cli("show", job["id"]).stdout
    assert "release" in next(line for line in machine.cli("review").stdout.splitlines() if job["id"] in line)
    bases = ["origin/main", "v1", job["branch"], "release~0"]
    assert [machine.run("true", "--base", base)["target"] for base in bases] == ["main", *["elsewhere"] * 3]
    assert machine.run("true", "--base", "release", "--target", "main")["target"] == "main"
    machine.cli("merge", job["id"])
    assert (machine.git("ls-tree", "--name-only", "release").split(), (machine.repo / "fix").exists()) == (
        ["README.md", "fix"],
        False,
    )


def test_what_setup_wrote_stays_out_after_a_stash_and_after_git_has_forgotten_the_worktree(machine):
    machine.commit({".coding-jobs.toml": 'setup = "echo junk > junk"\n'})
    job = machine.run("git stash -u; touch work")
    assert machine.changed_files(machine.resume(job["id"], "git stash pop")) == ["work"]
    assert machine.changed_files(machine.run(f"touch work; rm -r {machine.repo}/.git/worktrees")) == ["work"]
