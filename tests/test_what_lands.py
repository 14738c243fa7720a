"""What `diff`, `review` and `show` say is what `merge` changes."""

import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support.gates import Gate
from tests.support.landing import LINES, blocked, files_in, install, reviewed
from tests.support.machine import write_files
from tests.support.terminal import Terminal


def shown(machine, job, *options):
    return [line.split()[0] for line in machine.cli("diff", job["id"], "--stat", *options).stdout.splitlines()[:-1]]


def test_a_file_that_has_landed_can_be_deleted_by_a_resume(machine):
    job = machine.run("echo x > debug.txt")
    machine.cli("merge", job["id"])
    job = machine.resume(job["id"], "rm debug.txt")
    assert shown(machine, job) == ["debug.txt"]
    assert job["changes"] == reviewed(machine)[job["id"]]["changes"] == {"files": 1, "insertions": 0, "deletions": 1}
    machine.cli("merge", job["id"])
    assert (machine.git("ls-files"), shown(machine, job)) == ("README.md", [])


def test_a_dependant_shows_the_dependency_that_it_brings_along_until_that_has_landed(machine):
    first = machine.run("touch first")
    second = machine.run("touch second", "--after", first["id"])
    machine.cli("worktree", "remove", first["id"])
    assert (shown(machine, second), second["changes"]["files"]) == (["first", "second"], 2)
    machine.git("branch", "release")
    machine.cli("merge", first["id"])
    assert (shown(machine, second), shown(machine, second, "--into", "release")) == (["second"], ["first", "second"])
    assert "1 file +0 -0" in machine.cli("show", second["id"]).stdout


def test_a_conflict_is_shown_as_the_jobs_own_changes_and_a_failed_merge_stays_on_record(machine):
    job = machine.run("echo job > README.md")
    machine.commit({"README.md": "user\n"})
    done = machine.cli("diff", job["id"])
    assert ("-hello\n+job" in done.stdout, "conflicts with main in README.md" in done.stderr) == (True, True)
    blocked(machine, job["id"])
    for command in (["show", job["id"]], ["review"]):
        assert f"Nothing is merged: {job['id']} conflicts" in machine.cli(*command).stdout
    machine.git("revert", "--no-edit", "HEAD")
    machine.cli("merge", job["id"])
    assert machine.show(job["id"])["merge_failure"] is None


def test_merge_is_refused_if_the_result_has_moved_from_the_commit_that_was_shown(machine):
    job = machine.run("touch a")
    write_files(Path(job["worktree_path"]), {"b": ""})
    seen = machine.json("diff", job["id"])["commit"]
    assert "so this is not verified" in machine.cli("show", job["id"]).stdout
    assert seen == reviewed(machine)[job["id"]]["commit"] != job["commit"]
    assert "not the commit that was shown" in machine.cli("merge", job["id"], "--commit", job["commit"], code=1).stderr
    assert "7 digits" in machine.cli("merge", job["id"], "--commit", "", code=2).stderr
    machine.cli("merge", job["id"], "--commit", seen[:8].upper(), "--keep")
    machine.resume(job["id"], "touch c")
    blocked(machine, job["id"], "--commit", seen)
    assert machine.git("ls-files").split() == ["README.md", "a", "b"]


@pytest.mark.parametrize("options", [[], ["--keep"]])
def test_an_edit_during_the_merge_neither_lands_nor_leaves_review(machine, options):
    job, gate = machine.run("touch a"), Gate(machine.folder / "gate")
    install(machine.repo / ".git/hooks/pre-commit", gate)
    merging = machine.spawn("merge", job["id"], *options)
    gate.wait()
    write_files(Path(job["worktree_path"]), {"late": ""})
    gate.open()
    assert "those edits did not land" in merging.communicate()[1]
    assert (machine.git("ls-files").split(), shown(machine, job)) == (["README.md", "a"], ["late"])
    assert reviewed(machine)[job["id"]]["merged"] is None


def test_a_job_that_failed_lands_only_with_a_yes(machine):
    failed, asked = (machine.run(f"touch {name}; false", status="failed") for name in "ab")
    assert "its status is failed" in blocked(machine, machine.run("touch c")["id"], failed["id"])
    machine.cli("merge", failed["id"], "--yes")
    for answer, is_there in (("n", False), ("y", True)):
        terminal = Terminal(machine, "merge", asked["id"])
        terminal.read_until("all the same?")
        terminal.type(f"{answer}\n")
        terminal.finish()
        assert (machine.repo / "b").exists() == is_there


@pytest.mark.parametrize(
    ("files", "work", "needs_yes"),
    [(38, "rm d/?[0-4]", True), (39, "rm d/?[0-4]", False), (19, "rm -r d", False), (38, "mv d e", False)],
)
def test_deleting_most_of_a_repository_needs_a_yes(machine, files, work, needs_yes):
    machine.commit({f"d/{number:02}": f"{number}\n" for number in range(files)})
    job = machine.run(work)
    assert bool(reviewed(machine)[job["id"]]["deletions"]) == needs_yes
    if needs_yes:
        assert "deletes 20 of the 39 files" in blocked(machine, job["id"])
    machine.cli("merge", job["id"], *["--yes"] * needs_yes)


def test_conflict_markers_land_only_if_accepted_whoever_made_them(machine):
    sample = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"
    machine.commit({"sample": sample, "code": "old\n"})
    harmless = machine.run("mv sample moved; echo more >> moved; printf 'Title\\n=======\\n>>>>>>>>>>>> !\\n' > doc")
    job = machine.run("echo job > code")
    machine.cli("merge", harmless["id"])
    machine.commit({"code": "user\n"})
    merging = subprocess.run(["git", "merge", "main"], cwd=job["worktree_path"], env=machine.env, capture_output=True)
    assert merging.returncode == 1
    machine.git("commit", "--all", "--no-edit", cwd=job["worktree_path"])
    assert reviewed(machine)[job["id"]]["unresolved"] == ["code"]
    assert "conflict markers in code" in machine.cli("merge", job["id"], "--yes", code=1).stderr
    machine.cli("merge", job["id"], "--accept", "../code", cwd=machine.repo / ".git")


def test_a_job_that_only_started_from_anothers_branch_does_not_hide_that_one(machine):
    first = machine.run("touch a")
    machine.cli("merge", machine.run("touch b", "--base", first["branch"])["id"])
    assert (shown(machine, first), list(reviewed(machine))) == (["a"], [first["id"]])
    machine.cli("merge", machine.resume(first["id"], "touch c")["id"])
    assert machine.git("ls-files").split() == ["README.md", "a", "b", "c"]


def test_a_state_that_has_landed_without_a_trailer_counts_as_landed(machine):
    job = machine.run("touch debug; echo one > a")
    machine.git("merge", "--squash", job["branch"])
    machine.git("commit", "--message", "Squashed by hand")
    machine.resume(job["id"], "rm debug")
    machine.cli("merge", machine.resume(job["id"], "echo two >> a")["id"])
    assert files_in(machine.repo) == {"README.md": "hello\n", "a": "one\ntwo\n"}


def test_a_job_does_not_conflict_with_what_a_hook_made_of_its_own_lines(machine):
    formatter = "git diff --cached --name-only --diff-filter=d | xargs -r sed -i 's/  */ /g'; git add -u"
    install(machine.repo / ".git/hooks/pre-commit", formatter)
    first = machine.run("echo 'a  = 1' | tee code debug other")
    second = machine.run("echo 'b  = 2' >> code", "--after", first["id"])
    assert "hooks have changed code, debug, other" in machine.cli("merge", first["id"], second["id"]).stderr
    assert "needed no commit" in machine.cli("merge", second["id"]).stdout
    third = machine.resume(second["id"], "rm debug")
    assert shown(machine, third) == ["debug"]
    machine.cli("merge", third["id"])
    assert files_in(machine.repo) == {"README.md": "hello\n", "code": "a = 1\nb = 2\n", "other": "a = 1\n"}
    machine.commit({"other": "mine\n"})
    assert "conflicts with main in other" in blocked(machine, machine.resume(second["id"], "echo job > other")["id"])


def test_what_a_continued_branch_had_before_is_said_not_to_land(machine):
    machine.git("switch", "--create", "feature")
    machine.commit({"earlier": ""})
    machine.git("switch", "main")
    job = machine.run("touch own", "--branch", "feature")
    assert "not what feature had before" in machine.cli("diff", job["id"]).stderr
    done = machine.cli("merge", job["id"])
    assert ("not what feature had before" in done.stderr, "its worktree is removed" in done.stdout) == (True, True)


class History:
    """A user and their jobs, doing things in a random order."""

    def __init__(self, machine, seed):
        self.machine, self.random, self.jobs, self.outcomes = machine, random.Random(seed), [], Counter()
        machine.commit({f"f{number}": LINES for number in range(4)})

    def edit(self):
        pick, word = self.random.choice, self.random.randrange(10**6)
        name = f"f{self.random.randrange(7)}"
        edits = [f"test ! -f {name} || sed -i --follow-symlinks '{self.random.randrange(1, 21)}s/$/{word}/' {name}"] * 5
        edits += [f"rm -f {name}", f"rm -f {name}; echo {word} > {name}", f"touch n{word}", f"ln -sf f0 l{word}"]
        edits += [f"test ! -f {name} || chmod +x {name}", f"test ! -f {name} || mv {name} r{word}"]
        return "; ".join(pick(edits) for _ in range(pick([1, 1, 2])))

    def shell(self, script, cwd=None):
        """Whatever stops halfway is given up, as a user would."""
        script = f"{{ {script}; }} || git merge --abort || git rebase --abort || git revert --abort || true"
        subprocess.run(script, shell=True, cwd=cwd or self.machine.repo, env=self.machine.env, capture_output=True)

    def some_job(self):
        return self.machine.api.worktree(self.random.choice(self.jobs[-5:])["id"])

    def start(self, *options):
        if (job := self.machine.run(self.edit(), *options, status=None))["status"] == "succeeded":
            self.jobs.append(job)

    def start_dependant(self):
        self.start("--after", self.some_job()["id"])

    def start_from_branch(self):
        self.start("--base", self.some_job()["commit"])

    def start_dirty(self):
        self.shell(self.edit())
        self.start("--dirty")
        self.shell(self.random.choice(["git add -A; git commit -m Own", "git add -A; git reset --hard"]))

    def resume(self):
        job = self.some_job()
        undo = f"git restore --source {job['base']} ."
        self.machine.resume(job["id"], self.random.choice([self.edit(), self.edit(), undo]))

    def use_git_in_checkout(self):
        change = f"{self.edit()}; git add -A; git commit"
        acts = [f"{change} -m Own", f"{change} -m Own", f"{change} --amend --no-edit", "git revert --no-edit HEAD"]
        acts += ["git rev-parse HEAD~2 && git reset --hard HEAD~", f"git merge --no-edit {self.some_job()['branch']}"]
        acts += [f"git merge --squash {self.some_job()['branch']} && git commit -m Own || git reset --hard"]
        self.shell(self.random.choice(acts))

    def use_git_in_worktree(self):
        path = self.machine.cli("worktree", "restore", self.some_job()["id"]).stdout.strip()
        acts = [self.edit(), f"{self.edit()}; git add -A; git commit -m Own", "git merge --no-edit main"]
        self.shell(self.random.choice([*acts, "git rebase main", "git revert --no-edit HEAD"]), path)

    def dismiss(self):
        self.machine.cli("worktree", "remove", self.some_job()["id"])

    def merge(self):
        machine, job, git = self.machine, self.some_job(), self.machine.git
        before, patch = git("rev-parse", "main"), machine.json("diff", job["id"])
        row, details = reviewed(machine).get(job["id"]), machine.cli("show", job["id"]).stdout
        options = self.random.choice([[], [], ["--keep"], ["--no-squash"]])
        done = machine.cli("merge", job["id"], "--commit", patch["commit"], *options, code=None)
        landed = git("diff-tree", "-r", "-M", "--patch", "--binary", before, "main")
        if done.returncode:
            reasons = ("conflicts with", "changed nothing", "was reverted", "as a squash")
            (reason,) = [each for each in reasons if each in done.stderr] or [done.stderr]
            fits = {"conflicts with": patch["note"], "as a squash": "--no-squash" in options}
            assert reason in reasons and fits.get(reason, not patch["diff"]) and not landed, done.stderr
            self.outcomes[reason] += 1
            return
        assert (landed, patch["note"], git("status", "--porcelain")) == (patch["diff"].strip(), None, "")
        files = len(git("diff-tree", "-r", "-M", "--name-only", before, "main").split())
        assert not row or row["changes"]["files"] == files
        assert not files or job["merged"] or f" {files} file" in details
        assert not machine.json("diff", job["id"])["diff"]
        self.outcomes["landed" if landed else "already there"] += 1

    def play(self, steps):
        acts = [self.start, self.resume, self.use_git_in_checkout, self.use_git_in_worktree] * 2
        acts += [self.start_dependant, self.start_from_branch, self.start_dirty, self.dismiss, *[self.merge] * 5]
        self.start()
        for _ in range(steps):
            self.random.choice(acts)()


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "4"))))
def test_what_merge_changes_is_what_diff_showed(own_machine, seed):
    own_machine.cli("up")
    (history := History(own_machine, seed)).play(steps=80)
    print(history.outcomes)
    assert history.outcomes["landed"] >= 3
