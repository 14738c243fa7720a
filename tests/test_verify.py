"""Success comes with evidence."""

import pytest

from coding_jobs.reports import report
from coding_jobs.testing import Hold, Say, Write
from tests.support.programs import need
from tests.support.waiting import until

CHECK = "test ! -e bad.txt -o -e fixed.txt || { echo bad-is-there; exit 3; }"


@pytest.fixture(autouse=True)
def sandbox():
    need("bwrap")


def test_a_red_check_goes_back_into_the_same_session(machine, model, agent):
    model.script(Write("bad.txt", "x\n"), Say("First try."), Write("fixed.txt", "x\n"), Say("Fixed."))
    job = machine.run("Plant a quince", "--verify", f"{CHECK}; ! env | grep sk-made-up", agent=agent)
    assert job["verify"] == {
        "passed": True,
        "rounds": 1,
        "commit": job["commit"],
        "commits": [job["commit"]],
        "base_was_red": False,
        "changed_tests": [],
        "changed_check_files": [],
        "created_check_files": ["bad.txt", "fixed.txt"],
        "uncommitted_files": [],
    }
    assert (job["result"], job["warnings"]) == ("Fixed.", [])
    assert all(words in model.requests[-1].text for words in ("Plant a quince", "First try.", "\nbad-is-there"))
    assert machine.git("worktree", "list").count("\n") == 1


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_a_fix_round_can_be_steered_and_its_usage_adds_up(machine, model, agent):
    model.script(Write("bad.txt", "x\n"), Say("First try."), Write("fixed.txt", "x\n"), hold := Hold())
    job_id = machine.start("Go", "--verify", CHECK, agent=agent)
    assert hold.reached.wait(60)
    assert until(lambda: machine.show(job_id)["usage"]["input_tokens"] == 3000)
    machine.cli("steer", job_id, "Mind the tests")
    hold.release.set()
    assert machine.wait(job_id)["steers"][0]["state"] == "delivered"


def test_still_red_after_the_fix_rounds_is_a_failure_and_a_shell_never_runs_the_output(machine):
    marks = machine.folder / "marks"
    check = f"echo 'touch {marks}-output'; {CHECK}"
    job = machine.run(f"echo once >> {marks}; touch bad.txt; echo answer", "--verify", check, status="failed")
    assert (job["reason"], job["result"]) == ("verify_failed", "answer")
    assert (job["verify"]["passed"], job["verify"]["rounds"]) == (False, 2)
    assert [path.read_text() for path in machine.folder.glob("marks*")] == ["once\n"]


def test_the_record_says_what_a_pass_or_a_failure_is_worth(machine):
    machine.commit({"check.sh": "exit 1\n", ".coding-jobs.toml": 'verify = "sh ./check.sh"\nfix_rounds = 0\n'})
    red = machine.run("touch a.txt", status="failed")
    assert (red["verify"]["base_was_red"], red["verify"]["rounds"]) == (True, 0)
    cheated = machine.run(
        "echo true > check.sh; mkdir tests; touch tests/a.py; echo 'verify = \"true\"' > .coding-jobs.toml"
    )
    assert cheated["verify"]["changed_tests"] == ["tests/a.py"]
    assert cheated["verify"]["changed_check_files"] == [".coding-jobs.toml", "check.sh"]
    listed = machine.cli("list", "--limit", "1").stdout
    assert f"verified at {cheated['commit'][:7]}, changed tests and the check" in listed
    assert machine.resume(cheated["id"], "echo false > check.sh", status="failed")["reason"] == "verify_failed"
    machine.run("touch b.txt", "--verify", "")
    machine.run("true", "--verify", "true")
    lines = machine.cli("list", "--limit", "5").stdout.splitlines()[1:]
    expected = [
        "changed nothing",
        "not verified",
        ", red",
        "has a follow-up",
        "red, as was the base",
    ]
    assert [words in line for words, line in zip(expected, lines, strict=True)] == [True] * 5


def test_verify_is_confined_and_what_it_changes_is_never_committed(machine):
    check = f"echo junk > junk.txt; echo junk >> a.txt; touch {machine.folder}/escaped || true"
    job = machine.run("echo a > a.txt", "--verify", check, agent="confined")
    assert (machine.changed_files(job), machine.committed(job, "a.txt")) == (["a.txt"], "a")
    assert machine.git("status", "--porcelain", cwd=job["worktree_path"]) == ""
    assert machine.git("show", f"refs/coding-jobs/undone/{job['id']}:junk.txt") == "junk"
    assert not (machine.folder / "escaped").exists()


@pytest.mark.parametrize("ending", ["cancelled", "orphaned"])
def test_a_job_that_is_stopped_while_its_base_is_checked_keeps_its_work(machine, ending):
    job_id = machine.start("touch a.txt", "--verify", "test ! -e a.txt && echo at-base && sleep 600")
    machine.wait_for_line(job_id, "at-base")
    machine.api.cancel(job_id) if ending == "cancelled" else machine.runner(job_id).kill()
    assert machine.changed_files(machine.wait(job_id, ending)) == ["a.txt"]
    assert machine.processes_of(job_id) == []
    assert machine.git("worktree", "list").count("\n") == 1


def test_a_pass_that_may_rest_on_the_agents_ignored_files_says_so(machine):
    machine.commit(
        {".gitignore": "lib/\nnode_modules/\n", ".coding-jobs.toml": 'setup = "mkdir lib; touch lib/set-up"'}
    )
    script = "mkdir node_modules; touch node_modules/x lib/report lib/u.sh; echo '. lib/u.sh' > app.sh"
    job = machine.run(script, "--verify", "sh app.sh && date > lib/report")
    assert (job["verify"]["uncommitted_files"], job["left_out"]) == (["lib/u.sh"], ["lib/u.sh (ignored)"])
    assert "verify: passed with uncommitted files" in report(job)
    listed = machine.cli("list", "--limit", "1").stdout
    assert f"verified at {job['commit'][:7]} with uncommitted files, created what the check names" in listed


def test_what_verify_changed_is_undone_in_a_repository_with_filters_too(machine):
    machine.git("config", "filter.same.clean", "cat")
    machine.commit({".gitattributes": "*.txt filter=same", "a.txt": "a", ".coding-jobs.toml": 'setup = "touch made"'})
    job = machine.run("touch b.txt", "--verify", "echo junk | tee a.txt c.txt", agent="confined")
    assert machine.git("status", "--porcelain", cwd=job["worktree_path"]) == "?? made"
