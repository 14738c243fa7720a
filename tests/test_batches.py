"""Dependencies, batches and best-of."""

import json
from pathlib import Path

import pytest

from coding_jobs.errors import BadInput
from coding_jobs_cli.batch_file import parse_batch
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.terminal import Terminal

DIAMOND = """
defaults: {agent: sh}
jobs:
  - {id: join, prompt: "cat *.txt", after: [left, right]}
  - {id: top, prompt: "echo top > top.txt"}
  - {id: left, prompt: "cp top.txt left.txt", after: top}
  - {name: right, prompt: "cp top.txt right.txt", after: top, Fix-Rounds: 0}
"""


def batch(machine, name, text, *arguments, **options):
    (machine.folder / name).write_text(text)
    return machine.cli("batch", machine.folder / name, *arguments, **options)


def test_dependencies_carry_code(machine):
    ids = batch(machine, "jobs.yaml", DIAMOND).stdout.split()
    join, top, left, _ = machine.json("wait", *ids)
    assert (join["result"], join["changes"]["files"]) == ("top\ntop\ntop", 3)
    assert left["base"] == top["commit"]
    assert machine.changed_files(left) == ["left.txt"]


def test_conflicting_dependencies_are_a_clear_failure(machine):
    first, second = machine.start("echo a > README.md"), machine.start("echo b > README.md")
    job = machine.run("true", "--after", first, "--after", second, status="failed")
    assert job["reason"] == "dependency_conflict"
    assert second in job["error"]
    assert "README.md" in job["error"]


def test_a_failed_dependency_ends_its_dependants_and_they_can_follow_its_resume(machine):
    first = machine.start("echo up; sleep 600")
    second = machine.start("cat a.txt", "--after", first)
    third = machine.start("true", "--after", second)
    assert f"comes after {first}" in machine.show(second)["waiting_for"]
    machine.cli("cancel", first)
    late = machine.start("true", "--after", first)
    for job_id, cause in ((second, f"{first}, which ended as cancelled"), (third, second), (late, first)):
        job = machine.wait(job_id, "failed")
        assert (job["reason"], job["attempts"]) == ("dependency_failed", [])
        assert cause in job["error"]
    machine.cli("resume", first, "echo a > a.txt")
    assert machine.resume(second)["result"] == "a"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"prompt": "true"}\n{"prompt": "true", "agent": "nope"}', "Job 2 of the batch: There is no agent"),
        ('{"prompt": "true"}\n{"prompt": "true", "timeot": 5}', "Job 2 of the batch: timeot is not a known setting"),
        ('{"prompt": "true"}\n{"prompt": "true", "base": "nope"}', "Job 2 of the batch: 'nope' is not a commit"),
        ('{"prompt": "a", "id": 1, "after": 2}\n{"prompt": "b", "id": 2, "after": 1}', "cycle (1 -> 2 -> 1)"),
        ('{"prompt": "true"}\n\n{"prompt": ', "Line 3"),
        ('{"prompt": "true", "base": 1234567}', "'1234567' is not a commit"),
        ('{"prompt": "true", "agent": [1]}', "There is no agent"),
        ('{"prompt": "true", "repo": "~nobody9/x"}', "is not a folder"),
        ('{"prompt": "true", "target": "a\\u0000"}', "target is not a usable name"),
        ('{"prompt": "a", "id": 1, "workspace": "current"}\n{"prompt": "b", "after": 1}', "leaves no commit"),
        ("true\n" * 10_001, "give from 1 to 10,000"),
    ],
    ids=["agent", "setting", "base", "cycle", "syntax", "number", "agents", "home", "null", "after-current", "size"],
)
def test_a_batch_is_all_or_nothing(machine, text, words):
    before = machine.json("list", "--limit", "1")
    assert words in batch(machine, "jobs", text, "--agent", "sh", code=2).stderr
    assert [job["id"] for job in machine.json("list", "--limit", "1")] == [job["id"] for job in before]


def test_a_batch_with_keys_can_be_sent_again(machine):
    lines = [
        json.dumps({"prompt": f"touch {n}", "key": f"{machine.folder}{n}", "id": n, "after": [n - 1][:n]})
        for n in range(3)
    ]
    first = batch(machine, "jobs.jsonl", "\n".join(lines[:2]), "--agent", "sh").stdout.split()
    again = machine.cli("batch", "-", "--agent", "sh", input="\n".join(lines)).stdout.split()
    assert again[:2] == first
    assert machine.git("ls-tree", "--name-only", machine.wait(again[2])["commit"]).split() == [
        "0",
        "1",
        "2",
        "README.md",
    ]


def test_a_chain_of_10000_jobs_is_queued_in_one_call_and_fails_as_one(own_machine):
    lines = (json.dumps({"prompt": "sleep 600", "id": n, "after": [n - 1][:n]}) for n in range(10_000))
    ids = batch(own_machine, "jobs.jsonl", "\n".join(lines), "--agent", "sh").stdout.split()
    assert len(set(ids)) == 10_000
    own_machine.cli("cancel", ids[0])
    assert own_machine.api.status()["jobs"]["failed"] == 9999


def test_wait_shows_a_progress_bar(machine):
    done, running = machine.run("true")["id"], machine.start("sleep 600")
    terminal = Terminal(machine, "wait", done, running)
    terminal.read_until("1/2")
    machine.cli("cancel", running)
    assert f"{running} cancelled" in terminal.finish()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("jobs.txt", "no\n\n  fix: this  \n"),
        ("jobs.JSONL", '{"Prompt": "no"}\n\n"fix: this"\n'),
        ("jobs.json", '["no", {"prompt": "fix: this"}]'),
        ("jobs.yml", '# two jobs\n- no\n- prompt: "fix: this"\n'),
        ("jobs.json", '{\n"jobs": ["no", {"prompt": "fix: this", "model": null}]}'),
        ("jobs.txt", "# two jobs\nno\nfix: this\n"),
        ("jobs.yaml", "defaults:\njobs:\n- no # a comment\n- prompt: 'fix: this'\n  model: null\n  verify:\n"),
        ("-", '---\njobs:\n- no\n- "fix: this"\n'),
    ],
)
def test_every_form_of_batch_file_reads_alike(name, text):
    assert parse_batch(text, Path(name)) == [{"prompt": "no"}, {"prompt": "fix: this"}]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("jobs.txt", "- prompt: a\n  agent: sh\n", "looks like YAML"),
        ("jobs.yaml", "- prompt: a\n\tagent: sh\n", "Line 2 .* not tabs"),
        ("jobs.yaml", "```yaml\n- a\n```\n", "Line 1 .* remove the ```"),
        ("jobs.jsonl", '"a"\n\n{"prompt" "b"}\n', "Line 3 .* column 11"),
        ("jobs.json", '[\n"a",\nb]', "Line 3 "),
        ("jobs.yaml", "- a\n- prompt: Réparer issue #12 today\n", "Line 2 .* cut off at its #"),
        ("jobs.yaml", "- prompt: a\n  prompt: b\n", "Line 2 .* gives prompt a second time"),
        ("jobs.jsonl", '"a"\n{"prompt": "a", "prompt": "b"}', "line 2 .* a key twice"),
        ("jobs.yaml", "- {prompt: Add tests, then docs}\n", "then docs is not a known setting; .* put quotes"),
        ("jobs.yaml", "- {prompt: a, dirty: ture}\n", "dirty must be true or false"),
        ("jobs.yaml", "- prompt:\xa0a\n  name: b\n", "Line 1 .* no-break spaces"),
        ("jobs.yaml", "- prompt: a\n  agent sh\n  name: b\n", "Line 2 "),
        ("jobs.yaml", "&a [*a]", "refers to itself"),
        ("jobs.txt", "```\na\n```\n", "Line 1 .* remove the ```"),
        ("jobs.csv", "prompt,agent\na,sh\n", "cannot be a .csv file"),
    ],
)
def test_a_batch_file_that_cannot_be_read_gets_its_cause(name, text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_batch(text, Path(name))


def test_best_of_shows_all_candidates_verified_and_non_empty_first(machine):
    need("bwrap")
    names = {"idle": "true", "wrong": "touch bad.txt", "right": "touch good.txt"}
    machine.configure("".join(f'agents.{name}.command = ["sh", "-c", "{script}"]\n' for name, script in names.items()))
    options = ("--best-of", "3", "--verify", "test ! -e bad.txt", "--fix-rounds", "0", "--key", machine.folder)
    ids = machine.start("Go", *options, agent="idle,wrong,right").split()
    assert machine.start("Go", *options, agent="idle,wrong,right").split() == ids
    machine.cli("wait", *ids, code=1)
    table = machine.cli("show", ids[0]).stdout.partition("CANDIDATE")[2].splitlines()[1:]
    assert [line.split()[2] for line in table] == ["right", "wrong", "idle"]
    assert [job["id"] for job in machine.json("review") if job["id"] in ids] == [ids[2], ids[1]]
    machine.cli("merge", ids[2])
    assert machine.cli("worktree", "path", ids[1]).stdout
    assert [
        job["agent"] for job in machine.json("run", "Go", "--agent", "idle", "--agent", "wrong", "--best-of", "2")
    ] == ["wrong", "idle"]


TODO = """---
title: Plans
---
# Shop

Some words on the
state of things.

## Now

- [ ] Add coupons, which the cart
  takes off the total
  - one for each order
  - [x] agree on the rules

      ```sh
      - not an item
      ```
- [x] Rename the cart
  - and its tests
* Fix the typo that is
wrapped without an indent
* ~~Drop the API~~ (not needed)
* [Later](#later)

<!-- - hidden -->
```
- an example
```
## Later
1. Speed up `checkout`
2) [X] Done too
- [ ]

Done
----
### March
- Ship it
## Also
- [ ] ~~v1~~ move to v2
"""
TASKS = [
    "Add coupons, which the cart\ntakes off the total\n- one for each order\n- [x] agree on the rules\n\n"
    "    ```sh\n    - not an item\n    ```",
    "Fix the typo that is\nwrapped without an indent",
    "Speed up `checkout`",
    "~~v1~~ move to v2",
]


def test_a_markdown_list_is_read_as_people_write_one(machine):
    write_files(machine.repo, {"TODO.MD": "\ufeff" + TODO.replace("\n", "\r\n")})
    assert [job["prompt"] for job in machine.json("batch", "TODO.MD", "--dry-run")] == TASKS
    shown = machine.cli("batch", "-", "--dry-run", "--agent", "sh", input="Now\n===\n\n- one\n  more\n- two\n")
    assert shown.stdout == "  1. one\n     more\n     (agent: sh)\n  2. two\n     (agent: sh)\n"
    assert "priority must be" in machine.cli("batch", "TODO.MD", "--dry-run", "--priority", "x", code=2).stderr
    started = machine.cli("batch", "TODO.MD", "--agent", "sh").stdout.split()
    assert [machine.show(job_id)["prompt"] for job_id in started] == TASKS
    assert [job["id"] for job in machine.api.jobs() if job["repo"] == str(machine.repo)] == started[::-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("## Now\nA line that\nis wrapped\n", "has no list"),
        ("- [x] done\n", "is ticked"),
        ("- one\n-[ ] two\n", "Line 2"),
    ],
)
def test_markdown_without_a_clear_list_starts_nothing(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_batch(text, Path("TODO.md"))
