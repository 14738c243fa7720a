"""How soon a running job is heard, steered and stopped."""

import shutil
import subprocess
import sys
import time

import psutil

from coding_jobs.testing import Hold
from tests.bench.jobs import DEFAULTS, STAMP, numbers, submit
from tests.bench.peers import Pueue, TaskSpooler
from tests.bench.timing import Row, in_turns, milliseconds, p95
from tests.support.programs import PATH
from tests.support.waiting import until

# It stands before the agent's input, and notes when each steer gets there.
STAMPING_RELAY = """import sys, time
with open(sys.argv[1], "a") as stamps:
    for line in sys.stdin:
        if "bench-steer" in line:
            print(time.time(), file=stamps, flush=True)
        print(line, end="", flush=True)
"""
STEERS = 40


def delays(lines):
    """For lines that say when they were written."""
    return [(time.time() - float(line)) * 1000 for line in lines]


def output_of(events):
    return (line for event in events if event["kind"] == "output" for line in event["text"].splitlines())


def _steer_delays(machine):
    if not (claude := shutil.which("claude", path=PATH)):
        return None
    relay, stamps, binary = (machine.folder / name for name in ("relay.py", "stamps", "claude"))
    relay.write_text(STAMPING_RELAY)
    binary.write_text(f'#!/bin/sh\n{sys.executable} {relay} {stamps} | {claude} "$@"\n')
    binary.chmod(0o755)
    machine.configure(f'{DEFAULTS}agents.claude-code.binary = "{binary}"\nagents.claude-code.sandbox = "none"\n')
    machine.model.script(hold := Hold())
    job_id, sent = machine.start("Wait.", agent="claude-code"), []
    assert hold.reached.wait(60)
    for _ in range(STEERS):
        time.sleep(0.03)
        sent.append(time.time())
        machine.api.steer(job_id, "bench-steer")
    until(lambda: len(stamps.read_text().split()) == STEERS)
    machine.api.wait(machine.api.cancel(job_id))
    hold.release.set()
    return p95([(float(stamp) - at) * 1000 for stamp, at in zip(stamps.read_text().split(), sent, strict=True)])


def follow_and_steer(machine):
    script = f"sleep 0.2; for n in $(seq 60); do {STAMP}; sleep 0.03; done"
    ours = p95(delays(output_of(machine.api.events(submit(machine, script)[1], follow=True))))
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as direct:
        pipe = p95(delays(direct.stdout))
    yield Row("an agent's line to a follower (p95)", ours, "a pipe", pipe, "50 ms")
    yield Row("a steer to Claude Code's input (p95)", _steer_delays(machine), "a pipe", pipe, "50 ms")


def cancel(machine):
    def with_a_stray(start):
        """The command has a child that has left its session. Returns what `start` does, and that child."""
        note = machine.folder / f"stray{next(numbers)}"
        started = start(f"{{ setsid sh -c 'echo $$ >{note}; exec sleep 600' & sleep 600; }}")
        return started, psutil.Process(int(until(lambda: note.exists() and note.read_text())))

    def is_left(stray):
        return stray.is_running() and stray.status() != psutil.STATUS_ZOMBIE

    def ours():
        job_id, stray = with_a_stray(lambda command: submit(machine, command)[1])
        took = milliseconds(lambda: machine.api.wait(machine.api.cancel(job_id)))
        left.append(is_left(stray))
        return took

    left = []
    took = in_turns({"ours": ours, "job": lambda: milliseconds(lambda: machine.wait(submit(machine, "true")[1]))}, 11)
    yield Row("cancel to no process left and work committed", took["ours"], "a whole empty job", took["job"], "300 ms")
    for name, kind in (("pueue", Pueue), ("task-spooler", TaskSpooler)):
        with kind.on(machine) as queue:
            if queue:
                stray = with_a_stray(queue.job)[1]
                queue.cancel()
                time.sleep(1)
            yield Row("`setsid` children left by a cancel", max(left), name, queue and int(is_left(stray)), unit="")
