"""Agents' output: complete, in order, bounded in memory, and harmless on a terminal."""

import asyncio
import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from coding_jobs.journal import drop_torn_line, read_journal
from coding_jobs.text import printable
from coding_jobs_worker.agent_process import read_text
from coding_jobs_worker.redaction import Redactor
from tests.support.terminal import Terminal

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def test_a_follower_gets_every_line_once_and_in_order_though_redis_keeps_only_a_tail(machine):
    job_id = machine.start("seq 1 1500000")
    followed = machine.cli("logs", job_id, "--follow").stdout.splitlines()
    assert followed[3:-2] == [str(number) for number in range(1, 1_500_001)]
    assert (followed[0], followed[-1]) == ("queued", "succeeded")
    assert len(machine.store.tail(job_id)) <= 50
    events = [json.loads(line) for line in machine.cli("logs", job_id, "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert len(events) > 200
    assert machine.cli("logs", job_id, "--last", "1").stdout == "succeeded\n"


def test_an_endless_line_of_invalid_text_takes_no_more_memory(machine):
    job_id = machine.start(
        "echo up; until [ -e go ]; do sleep 0.02; done;"
        "head -c 60M /dev/urandom | tr -d '\\n'; echo; echo down; sleep 600"
    )
    machine.wait_for_line(job_id, "up")
    before = machine.runner(job_id).memory_info().rss
    (machine.wait_for_file(job_id, "README.md").parent / "go").touch()
    machine.wait_for_line(job_id, "down")
    with open(f"/proc/{machine.runner(job_id).pid}/status") as status:
        peak = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024
    assert peak - before < 20_000_000


def test_no_control_sequence_of_an_agent_reaches_the_terminal(machine):
    hostile = r"\033]0;title\007\033[2J\033P+q\033\\\302\233 5m [red]markup[/red]"
    script = f"printf '{hostile}\\n' | tee \"$(printf 'a\\033]0;b')\"; printf '{hostile}' >&2; false"
    job_id = machine.run(script, "--name", "\x1b]0;name\x07", status="failed")["id"]
    commands = [
        ["logs", job_id],
        ["show", job_id],
        ["diff", job_id],
        ["wait", job_id],
        ["run", script, "--agent", "sh"],
    ]
    for arguments in [*commands, ["list", "--limit", "2"], ["show", job_id, "--json"]]:
        shown = Terminal(machine, *arguments).finish()
        assert not re.search("\x1b[]P]|\x1b\\[2J|[\x07\x9b]", shown), arguments
        assert "[red]markup[/red]" in shown or arguments[0] == "list"


def test_progress_is_live_on_a_terminal_and_plain_in_a_pipe(machine):
    job_id = machine.start("echo up; sleep 600")
    terminal = Terminal(machine, "logs", job_id, "--follow")
    terminal.read_until("following")
    machine.cli("cancel", job_id)
    assert re.search(r"\d\d:\d\d:\d\d .*cancelled", terminal.finish())
    assert "\x1b" not in machine.cli("logs", job_id).stdout


@seeded
@given(st.text(st.characters(max_codepoint=0x2100) | st.sampled_from("\x1b[]m0;\r\n")))
def test_printable_text_has_no_control_character(text):
    assert all(c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f") for c in printable(text))


@seeded
@given(padding=st.integers(15_950, 16_050) | st.integers(31_950, 32_050))
def test_a_secret_is_redacted_wherever_a_read_cuts_it(padding):
    async def read_all():
        stream = asyncio.StreamReader()
        stream.feed_data(("x" * padding + "sécret-value" + "y" * 20_000).encode())
        stream.feed_eof()
        return "".join([text async for text in read_text(stream, Redactor(["sécret-value"]))])

    assert asyncio.run(read_all()) == "x" * padding + "[redacted]" + "y" * 20_000


@seeded
@given(sizes=st.lists(st.integers(0, 300), max_size=20), after=st.integers(0, 21), torn=st.integers(0, 70_000))
def test_a_journal_is_read_from_any_position_and_a_torn_line_is_dropped(tmp_path_factory, sizes, after, torn):
    path = tmp_path_factory.getbasetemp() / "journal"
    entries = [{"seq": seq, "text": "x" * size} for seq, size in enumerate(sizes, 1)]
    whole = "".join(json.dumps(entry) + "\n" for entry in entries)
    path.write_text(whole + "{" * torn)
    assert list(read_journal(path, after)) == entries[after:]
    drop_torn_line(path)
    assert path.read_text() == whole
