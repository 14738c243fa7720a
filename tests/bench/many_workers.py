"""What the shared parts pay for each job and each worker. docs/performance.md extrapolates from these."""

from functools import partial

from coding_jobs.models import Advert, Offer
from tests.bench.jobs import DEFAULTS
from tests.bench.timing import Row, in_turns, milliseconds, scaled


def _seconds_used(process):
    return sum(process.cpu_times()[:2])


def many_workers(machine):
    machine.configure(f"{DEFAULTS}max_concurrent = 4\n")
    services = {name: machine.service(name) for name in ("redis", "dispatcher")}
    before, count = {name: _seconds_used(process) for name, process in services.items()}, scaled(100)
    job_ids = machine.cli("batch", "-", "--agent", "sh", input="echo x >x.txt\n" * count).stdout.split()
    machine.wait(job_ids[-1])
    used = {name: (_seconds_used(process) - before[name]) / count * 1000 for name, process in services.items()}
    yield Row("processor time of Redis for one job", used["redis"], "of the dispatcher", used["dispatcher"])

    machine.configure(f"{DEFAULTS}max_concurrent = 1\n")
    machine.wait_for_line(machine.start("echo up; sleep 600"), "up")
    machine.start("true")  # it stays queued, so every round of placement looks for a free slot
    store, advert = machine.store, Advert(machine="other", pid=1, agents={"sh": Offer()})
    alone = in_turns({"place": partial(milliseconds, store.place)})["place"]
    names = [f"w{number}" for number in range(scaled(1000))]
    heartbeat = milliseconds(lambda: [store.heartbeat(name, advert) for name in names]) / len(names)
    crowded = in_turns({"place": partial(milliseconds, store.place), "ping": partial(milliseconds, store.redis.ping)})
    yield Row("a round of placement among 1,000 full workers", crowded["place"], "with one", alone)
    yield Row("a worker's heartbeat, synced to disk", heartbeat, "a ping", crowded["ping"])
