"""Several machines on one host: a dispatcher, workers and clients, each with its own HOME and installation."""

import shutil
import subprocess
from pathlib import Path

import psutil

from coding_jobs.api import Api
from coding_jobs.link import Link
from coding_jobs.states import UNFINISHED
from coding_jobs.transport import Transport
from tests.support.machine import CODING_JOBS, Machine
from tests.support.waiting import until


class Service:
    """A command that runs until it is stopped. `prefix` can put it in another network."""

    def __init__(self, machine, *arguments, prefix=(), env=None):
        self.machine, self.arguments, self.prefix, self.env = machine, list(arguments), list(prefix), env or {}
        self.log = machine.folder / f"{arguments[0]}.log"
        self.start()

    def start(self):
        argv = [*self.prefix, CODING_JOBS, *map(str, self.arguments)]
        with self.log.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": self.machine.folder}
            self.process = subprocess.Popen(argv, env={**self.machine.env, **self.env}, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_until(self, condition):
        def check():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return until(check)


def relink(machine):
    """After a command has changed which dispatcher the machine talks to."""
    machine.transport = Transport(machine.home, revive=lambda: None)
    machine.api = Api(machine.transport)


class Fleet:
    """`hub` has the dispatcher. A worker's machine has no repository of the clients'."""

    def __init__(self, playground, model, *options, settings="", listen="127.0.0.1:0", env=None):
        self.playground, self.model, self.settings = playground, model, settings
        self.workers, self.machines = {}, []
        self.hub = self._machine()
        self.dispatcher = Service(self.hub, "dispatcher", "--listen", listen, *options, env=env)
        printed = self.dispatcher.wait_until(
            lambda: self.dispatcher.log.read_text().startswith("http") and self.dispatcher.log.read_text()
        )
        self.url = printed.split()[0]
        self.dispatcher.arguments[2] = self.url.partition("://")[2]  # so that it comes back on the same port
        relink(self.hub)
        self.hub.api.status()

    def _machine(self, settings=""):
        self.machines.append(machine := Machine(self.playground, self.model))
        machine.configure(self.settings + settings)
        return machine

    def token(self, user, access="admin", repos=()):
        return self.hub.api.create_token({"user": user, "access": access, "repos": list(repos)})["token"]

    def client(self, user="ann", access="admin", repos=(), settings=""):
        machine = self._machine(settings)
        machine.token = self.token(user, access, repos)
        machine.home.create()
        Link(self.url, machine.token).save(machine.home)
        relink(machine)
        return machine

    def worker(self, name, *options, machine=None, settings="", wait=True, **more):
        machine = machine or self.client(f"worker-{name}", settings=settings)
        self.workers[name] = Service(machine, "worker", "--name", name, *options, **more)
        if wait:
            self.wait_for_worker(name)
        return self.workers[name]

    def wait_for_worker(self, name):
        service = self.workers[name]

        def is_ready():
            listed = [each for each in self.hub.api.workers() if each["name"] == name]
            return listed and listed[0]["pid"] == service.process.pid and not listed[0]["problem"]

        service.wait_until(is_ready)

    def cancel_everything(self):
        for job in [self.hub.api.cancel(job["id"]) for job in self.hub.api.jobs(UNFINISHED)]:
            self.hub.wait(job["id"], None)

    def close(self):
        for service in (*self.workers.values(), self.dispatcher):
            service.kill()
        for machine in self.machines:
            kill_all_of(machine)
        self.hub.cli("down", cwd=self.hub.folder)
        for machine in self.machines:
            shutil.rmtree(machine.folder, ignore_errors=True)


def processes_of(machine):
    """What this machine's worker has started, known by the log that it inherited, and all below that."""
    found = set()
    for process in psutil.process_iter(["cmdline"]):
        if "coding_jobs_worker.zygote" in (process.info["cmdline"] or []):
            try:
                if any(Path(file.path).is_relative_to(machine.folder) for file in process.open_files()):
                    found |= {process, *process.children(recursive=True)}
            except psutil.Error:
                continue
    return found


def kill_all_of(machine):
    """As a power cut would: nothing gets to react."""
    processes = processes_of(machine)
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            try:
                action(process)
            except psutil.Error:
                continue
