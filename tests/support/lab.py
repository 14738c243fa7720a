"""A fleet whose machines each have a network and a disk of their own, and the things that can go wrong with them."""

import json
import os
import re
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from coding_jobs.exchange.client import FleetApi
from coding_jobs.processes import ProcessId
from coding_jobs.sources import Sources
from coding_jobs.store import Store, patiently
from coding_jobs.testing import ScriptedModel
from tests.support.fleet import Fleet
from tests.support.machine import Machine
from tests.support.network import Network, system
from tests.support.waiting import until

_WORKER_SETTINGS = "min_free_bytes = 20_000_000\n"


def eventually(condition):
    """`until` for waits of many seconds, which it would spend on looking."""
    return until(lambda: condition() or time.sleep(0.2))


class Client(Machine):
    """It submits from the test's own process, which saves starting the CLI each time."""

    def submit(self, prompt, **options):
        options = {"prompt": str(prompt), "agent": "sh", "repo": str(self.repo), **options}
        return FleetApi(self.transport).start(options, Sources(options))["id"]

    def go_on(self, job_id, prompt, **options):
        return self.wait(FleetApi(self.transport).resume(job_id, {"prompt": prompt, **options})["id"])

    def fetched(self, job_id):
        """The job, with its branch and side refs brought back."""
        return FleetApi(self.transport).show(job_id)


class Lab(Fleet):
    """The test and its clients are on the router. Each machine has its own scripted model, on its own loopback."""

    def __init__(self, playground, cleanup, network, settings, disk_size):
        self.network, self._cleanup, self._disk_size = network, cleanup, disk_size
        self.hub_settings = settings
        self.hub_host = self._next_host = network.add_host()
        with self.hub_host.entered():
            super().__init__(playground, None, listen=f"{self.hub_host.address}:0")
        self.dispatcher.prefix = self.hub_host.prefix
        self.configure()
        self.store = Store(self.hub.home.redis_url())

    def _machine(self, settings=""):
        host, self._next_host, disk = self._next_host, None, None
        with (host or self.network.router).entered():
            model = self._cleanup.enter_context(ScriptedModel())
        if host:
            disk = Path(tempfile.mkdtemp(dir=self.playground))
            system("mount", "-t", "tmpfs", "-o", f"size={self._disk_size}", "coding-jobs-test", disk)
            self._cleanup.callback(system, "umount", "--lazy", disk)
        self.machines.append(machine := Client(self.playground, model, disk))
        machine.host = host
        machine.configure(settings)
        return machine

    def configure(self, lines=""):
        self.hub.configure(self.hub_settings + lines)

    def add_workers(self, names, slots, variables):
        for name in names:
            host = self._next_host = self.network.add_host()
            how = {"settings": _WORKER_SETTINGS, "prefix": host.prefix, "env": variables.get(name)}
            self.worker(name, "--slots", slots, wait=False, **how)
        for name in names:
            self.wait_for_worker(name)

    def wait_for_worker(self, name):
        def is_ready():
            listed = [(each.name, each.pid) for each in self.store.workers() if each.healthy and not each.problem]
            return (name, self.workers[name].process.pid) in listed or time.sleep(0.1)

        self.workers[name].wait_until(lambda: patiently(is_ready))

    def machine(self, name):
        return self.hub if name == "hub" else self.workers[name].machine

    def service(self, name):
        return self.dispatcher if name == "hub" else self.workers[name]

    def start_on(self, name, laptop, prompt, **options):
        """Without binding the job to that worker, as --on would."""
        others = [other for other in self.workers if other != name]
        for other in others:
            self.hub.api.tell_worker(other, "drain", {})
        job_id = laptop.submit(prompt, **options)
        until(lambda: self.store.get(job_id).worker)
        for other in others:
            self.hub.api.tell_worker(other, "drain", {"undo": True})
        return job_id

    def is_listening(self):
        with socket.socket() as probe:
            return not probe.connect_ex((self.hub_host.address, urlsplit(self.url).port))

    def redis_process(self):
        def find():
            known = json.loads((self.hub.home.state / "stack.json").read_text())["processes"]["redis"]
            return ProcessId(*known).find()

        return until(find)

    @contextmanager
    def killed(self, name):
        """The worker or the dispatcher alone."""
        self.service(name).kill()
        try:
            yield
        finally:
            self.service(name).start()

    @contextmanager
    def cut_off(self, name):
        self.network.cut(host := self.machine(name).host)
        try:
            yield
        finally:
            self.network.mend(host)

    @contextmanager
    def asleep(self, name):
        with self.cut_off(name):
            self.machine(name).host.freeze()
            try:
                yield
            finally:
                self.machine(name).host.thaw()

    @contextmanager
    def powered_off(self, name):
        """Cut off first, so that nobody hears its connections close."""
        with self.cut_off(name):
            self.machine(name).host.freeze()
            with self.killed(name):
                self.machine(name).host.power_off()
                yield

    @contextmanager
    def redis_frozen(self):
        (redis := self.redis_process()).suspend()
        try:
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                redis.resume()

    @contextmanager
    def disk_full(self, name, free=0):
        filler = self.machine(name).home.data / f"filler-{free}"
        with filler.open("wb", buffering=0) as file:
            while (room := shutil.disk_usage(filler).free - free) > 0:
                with suppress(OSError):  # someone else was quicker
                    os.posix_fallocate(file.fileno(), filler.stat().st_size, room)
        try:
            yield
        finally:
            filler.unlink()

    @contextmanager
    def memory_full(self):
        """It is set in the running server, so a restart of Redis ends it too."""
        patiently(lambda: self.store.redis.config_set("maxmemory", 1))
        try:
            yield
        finally:
            patiently(lambda: self.store.redis.config_set("maxmemory", 0))

    def complaints(self):
        """The logs in which our own code has crashed. Celery's does, on a malformed message."""
        logs = [service.log for service in (self.dispatcher, *self.workers.values())]
        return [log for log in logs if re.search(r'File ".*/coding_jobs\w*/', log.read_text(errors="replace"))]


@contextmanager
def open_lab(playground, workers, slots, settings="", disk_size="160m", variables=None):
    """`variables` has some for each worker."""
    with ExitStack() as cleanup:
        network = Network()
        cleanup.callback(network.close)
        cleanup.enter_context(network.router.entered())
        lab = Lab(playground, cleanup, network, settings, disk_size)
        cleanup.callback(lab.close)
        lab.add_workers(workers, slots, variables or {})
        yield lab
