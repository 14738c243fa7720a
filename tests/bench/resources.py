"""Memory and processor time, idle and with many jobs."""

import fcntl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from coding_jobs.api import Api
from coding_jobs.transport import Transport
from tests.bench.jobs import DEFAULTS, STAMP, submit
from tests.bench.live import delays, output_of
from tests.bench.peers import Claude, first_request
from tests.bench.timing import Row, p95, scaled
from tests.support.waiting import until

AGENTS_OWN = ("dash", "bash", "sh", "sleep")
IDLE_SECONDS = 10


def _stack(machine):
    supervisor = machine.service("worker").parent()
    return [supervisor, *supervisor.children(recursive=True)]


def _pss(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += 0 if Path(process.exe()).name in AGENTS_OWN else process.memory_full_info().pss
    return total / 1e6


def _percent_of_a_core(processes):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = used()
    time.sleep(IDLE_SECONDS)
    return (used() - before) / IDLE_SECONDS * 100


def memory(machine):
    machine.configure(f"{DEFAULTS}max_concurrent = 20\n")
    machine.run("true")
    time.sleep(1)
    with Claude.on(machine) as claude:
        if claude:
            claude.trust(machine.repo)
            claude.call("--bg", "Start the daemon.")
            first_request(machine.model, "Start the daemon.")
        daemon = claude and _pss([claude.daemon()])
    idle = _pss(_stack(machine))
    yield Row("memory (PSS) of the idle stack", idle, "the `claude --bg` daemon alone", daemon, "220 MB", "MB")
    for job_id in [submit(machine, "echo up; sleep 600")[1] for _ in range(20)]:
        machine.wait_for_line(job_id, "up")
    growth = (_pss(_stack(machine)) - idle) / 20
    yield Row("growth per job with 20 running", growth, "the idle stack", idle, "12 MB", "MB")
    machine.cancel_everything()

    def flood(size, word):
        return f"yes {'x' * 99} | head -c {size}; echo; echo {word}; until test -e {word}; do sleep 0.1; done"

    job_id, sizes = submit(machine, f"{flood(scaled(10**8), 'early')}; {flood(scaled(9 * 10**8), 'late')}")[1], {}
    for word in ("early", "late"):
        until(lambda word=word: word in machine.show(job_id)["tail"], 300)
        sizes[word] = _pss([machine.runner(job_id)])
        Path(machine.show(job_id)["worktree_path"], word).touch()
    machine.wait(job_id)
    yield Row("a runner after 1 GB of output", sizes["late"], "after 100 MB", sizes["early"], "1.1", "MB")


def crowd(machine):
    count, gate = scaled(200), machine.folder / "gate"
    machine.configure(f"{DEFAULTS}max_concurrent = {count}\n")
    machine.run("true")
    time.sleep(1)
    idle = _percent_of_a_core(_stack(machine))

    def follow(job_id):
        return delays(output_of(Api(Transport(machine.home)).events(job_id, follow=True)))

    def run(jobs):
        """Each prints a line a second, from when all are running and followed."""
        with gate.open("w") as closed, ThreadPoolExecutor(jobs) as pool:
            fcntl.flock(closed, fcntl.LOCK_EX)
            script = f"touch up; flock -s {gate} true; sleep {{}}; for n in $(seq 8); do {STAMP}; sleep 1; done"
            job_ids = [submit(machine, script.format(number / jobs))[1] for number in range(jobs)]
            for job_id in job_ids:
                machine.wait_for_file(job_id, "up")
            followers = pool.map(follow, job_ids)
            time.sleep(1)
            busy = _percent_of_a_core(_stack(machine)) if jobs > 1 else None
            closed.close()
            return p95([delay for each in followers for delay in each]), busy

    alone, (together, busy) = run(1)[0], run(count)
    yield Row("a line to its follower (p95), 200 jobs and followers", together, "one of each", alone, "250 ms")
    yield Row("the idle stack's share of a core", idle, "with 200 silent jobs", busy, "1 %", "%")
