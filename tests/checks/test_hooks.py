"""A merge's hooks see a real commit, and its message suits the repository."""

import json
import shutil
import subprocess

import pytest

from coding_jobs.git import Git
from coding_jobs.landing.message_style import Style
from coding_jobs.testing import Say, Write
from tests.support.landing import blocked, install
from tests.support.machine import write_files
from tests.support.programs import ROOT, need

TOOLS = ROOT / "tests/hook_tools/node_modules"
# It fails on a file with "bad" in it, and rewrites "ugly".
LINT = '#!/bin/sh\n! grep bad "$@" && sed -i s/ugly/neat/ "$@"\n'
OBSERVE = """git diff --cached --name-status; git branch --show-current; git rev-parse HEAD --git-dir --show-prefix
env | grep -E '^GIT_(DIR|WORK_TREE|INDEX_FILE|EDITOR|AUTHOR_NAME|PREFIX)=' | sort; echo "$0 $*"
(cd src; unset GIT_INDEX_FILE; git status --short); test -d .git; exit 1"""


def at_terminal(machine, command, cwd=None):
    done = subprocess.run(command, shell=True, cwd=cwd or machine.repo, env=machine.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def with_node_tools(machine, files):
    """As after `npm ci`, in the checkout and in each worktree."""
    need("bwrap", "node")
    if not TOOLS.is_dir():
        pytest.skip("the tools for hooks are not installed")
    machine.configure(f'readable = ["{TOOLS}"]\n')
    install(machine.repo / "lint", LINT.partition("\n")[2])
    settings = {".coding-jobs.toml": f'setup = "ln -s {TOOLS} node_modules"', ".gitignore": "node_modules\n"}
    machine.commit(settings | {"package.json": "{}"} | files)
    (machine.repo / "node_modules").symlink_to(TOOLS)


def check_that_the_linter_sees_the_files(machine):
    bad, ugly = map(machine.wait, [machine.start(f"echo {each} > a.txt", agent="confined") for each in ("bad", "ugly")])
    assert "hook" in blocked(machine, bad["id"])
    machine.cli("merge", ugly["id"])
    assert (machine.git("show", "main:a.txt"), machine.git("stash", "list")) == ("neat", "")


@pytest.mark.parametrize("hook", ["pre-commit", "commit-msg"])
def test_a_hook_finds_what_it_finds_under_git_commit(machine, either_agent, hook):
    machine.commit({"src/a": "a\n"})
    job = machine.run(work := "echo job > src/a; touch b; rm README.md", agent=either_agent)
    install(machine.repo / ".git/hooks" / hook, OBSERVE)
    in_merge = blocked(machine, job["id"]).splitlines()[1:-1]
    at_terminal(machine, f"{work}; git add --all; ! git commit -m x 2>{machine.folder}/seen")
    assert in_merge == (machine.folder / "seen").read_text().splitlines() and "M\tsrc/a" in in_merge


def test_husky_and_lint_staged(machine):
    files = {".husky/pre-commit": "lint-staged\n", ".lintstagedrc": json.dumps({"*.txt": "./lint"})}
    with_node_tools(machine, files)
    at_terminal(machine, "node_modules/.bin/husky")
    check_that_the_linter_sees_the_files(machine)


def test_lefthook(machine):
    jobs = "pre-commit:\n  jobs:\n    - {run: './lint {staged_files}', glob: '*.txt', stage_fixed: true}\n"
    with_node_tools(machine, {"lefthook.yml": jobs})
    at_terminal(machine, "node_modules/.bin/lefthook install")
    check_that_the_linter_sees_the_files(machine)


def test_pre_commit_with_the_environments_that_the_user_has(machine):
    need("bwrap", "pre-commit")
    hooks = machine.make_repo("hooks")
    install(hooks / "lint", '! grep bad "$@"')
    revision = machine.commit(
        {".pre-commit-hooks.yaml": "- id: lint\n  name: lint\n  entry: lint\n  language: script\n"}, hooks
    )
    config = {"repos": [{"repo": f"file://{hooks}", "rev": revision, "hooks": [{"id": "lint", "files": "txt$"}]}]}
    lines = f"repos:\n- repo: file://{hooks}\n  rev: {revision}\n  hooks: {json.dumps(config['repos'][0]['hooks'])}\n"
    machine.commit({".pre-commit-config.yaml": lines})
    at_terminal(machine, "pre-commit install --install-hooks")
    shutil.rmtree(hooks)
    bad = machine.run("echo bad > a.txt; git add .; ! git commit -m Bad", agent="confined")
    assert "Failed" in machine.log(bad["id"]) and "Failed" in blocked(machine, bad["id"])
    good = machine.run("echo good > a.txt; ! touch ~/.cache/pre-commit/repo*/planted", agent="confined")
    assert "Passed" in machine.cli("merge", good["id"]).stderr


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_commitlint(machine, model, agent):
    rules = {"extends": ["@commitlint/config-conventional"], "rules": {"type-enum": [2, "always", ["feat", "docs"]]}}
    with_node_tools(machine, {".husky/commit-msg": 'commitlint --edit "$1"\n', ".commitlintrc.json": json.dumps(rules)})
    at_terminal(machine, "node_modules/.bin/husky")
    model.script(Write("a.py", "a\n"), Say(f"Summary: {'a long line ' * 30}\n# Notes\nhttps://a.test/{'x' * 200}"))
    machine.cli("merge", machine.run("Please add CSV export to the reports. It is urgent.", agent=agent)["id"])
    assert machine.git("log", "-1", "--format=%s") == "feat: add CSV export to the reports"

    model.script(Write("b.py", "b\n"), Say("Done."), Say("Here:\n```text\nfeat: mend the totals\n\nWhy.\n```"))
    job = machine.run("Fix the totals", agent=agent)
    refusal = machine.cli("merge", job["id"], "--resolve")
    resolving = machine.wait(refusal.stdout.strip())
    assert (
        "type must be one of" in resolving["prompt"]
        and "Coding-Jobs" not in resolving["prompt"].partition("hook says")[0]
    )
    machine.cli("merge", resolving["id"])
    assert machine.git("log", "-1", "--format=%B").startswith("feat: mend the totals\n\nWhy.\n\nCoding-Jobs-Job")


def test_the_message_is_the_agents_or_the_users(machine):
    commit = "touch {0}; git add .; git commit -q --no-verify -m 'Add {0}' -m '{1}'"
    forged = f"Because.\n\nCoding-Jobs-Commit: {'0' * 40}\nReviewed-by: Test"
    ids = [machine.start(commit.format("a", forged) + "; touch rest", agent="confined")]
    ids += [machine.start(f"touch {name}", "--verify", "test ! -e red") for name in "bcd"]
    jobs = list(map(machine.wait, ids))
    machine.cli("merge", ids[0])
    assert machine.git("log", "-1", "--format=%s|%b").startswith("Add a|Because.")
    assert machine.git("log", "-1", "--format=%(trailers:key=Coding-Jobs-Commit,valueonly)") == jobs[0]["commit"]

    install(machine.repo / ".git/hooks/commit-msg", 'grep -q ^Good "$1"')
    assert "-m or --edit" in blocked(machine, ids[1])
    assert "one by one" in machine.cli("merge", *ids[1:], "-m", "Good", code=2).stderr
    machine.cli("merge", ids[1], "-m", "Good b", "-m", "# More")
    assert machine.git("log", "-1", "--format=%B").startswith("Good b\n\n# More\n\nCoding-Jobs-Job")

    machine.cli("merge", ids[2], "--edit", env={"EDITOR": "sed -i 1s/^/typed\\ /", "TERM": "xterm"}, code=1)
    machine.cli("merge", ids[2], "--edit", env={"GIT_EDITOR": "sed -i 1s/^/Good\\ /"})
    assert machine.git("log", "-1", "--format=%s") == "Good typed touch c"
    assert "verify: $" in machine.cli("merge", ids[3], "--no-hooks").stderr


def test_a_follow_ups_commit_does_not_name_the_whole(machine):
    job = machine.run("touch feature", "--name", "Add the feature")
    machine.cli("merge", machine.resume(job["id"], "touch typo; git add .; git commit -qm 'Fix a typo'")["id"])
    assert machine.git("log", "-1", "--format=%B").startswith("Add the feature\n\n- Fix a typo\n")


def test_no_squash_keeps_the_agents_commits_and_no_checkpoint(machine):
    first = machine.run("touch a; git add .; git commit -qm 'Add a'; touch b", "--name", "Make b", agent="confined")
    second = machine.resume(first["id"], "touch c; git add .; git commit -qm 'Add c'")
    machine.commit({"users": ""})
    machine.cli("merge", second["id"], "--no-squash", "--keep")
    assert machine.git("log", "--format=%s|%cn", "main^1..main^2").split("\n") == [
        "Add c|Test",
        "Make b|Test",
        "Add a|Test",
    ]
    assert machine.git("rev-parse", "main^2~2") == machine.git("rev-parse", f"{first['commit']}^")

    third = machine.resume(second["id"], "rm a", "--name", "Drop a")
    machine.cli("merge", third["id"], "--no-squash")
    assert machine.git("log", "--format=%s", "main^1..main^2") == "Drop a"
    assert "coding-jobs@" not in machine.git("log", "--format=%ae %ce") and not (machine.repo / "a").exists()


@pytest.mark.parametrize(
    ("log", "task", "path", "subject"),
    [
        ("feat(a): b", "API calls crash when offline.", "a.py", "fix: `API` calls crash when offline"),
        ("fix: b", "Explain coupons", "docs/a.md", "docs: explain coupons"),
        ("Add b", "can you add coupons? Thanks", "a.py", "Add coupons"),
        ("add b", "Add coupons", "a.py", "add coupons"),
        ("cart: add b", "Add coupons", "cart/a.py", "cart: add coupons"),
        ("[SHOP-1] Add b", "Add coupons (SHOP-22)", "a.py", "[SHOP-22] Add coupons"),
        ("Add b", f"Add coupons to the cart, so that {'long ' * 20}", "a.py", "Add coupons to the cart"),
    ],
)
def test_a_subject_follows_the_log(own_machine, log, task, path, subject):
    for number in range(2):
        write_files(own_machine.repo, {"cart/b": str(number)})
        own_machine.git("add", "--all")
        own_machine.git("commit", "--message", log)
    assert Style(Git(own_machine.repo), "HEAD").subject(task, [path]) == subject
