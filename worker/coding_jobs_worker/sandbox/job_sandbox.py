"""Every process of a job starts here."""

import json
import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from coding_jobs.confinement import HAS_NAMESPACES, START_TRIES, Layout, wrapper
from coding_jobs.errors import CodingJobsError
from coding_jobs.git import OUR_IDENTITY
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import JOB_VARIABLE, Plan
from coding_jobs_worker.agent_process import AgentProcess
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox.blocks import BlockSpotter
from coding_jobs_worker.sandbox.discovery import discover_registries
from coding_jobs_worker.sandbox.egress import Egress
from coding_jobs_worker.sandbox.files import JobFiles
from coding_jobs_worker.sandbox.namespace import listen_inside
from coding_jobs_worker.sandbox.package_settings import PackageSettings, cache_variables, proxy_variables
from coding_jobs_worker.sandbox.proxy import Proxy
from coding_jobs_worker.sandbox.registries import Project

_PROXY_PORT = 28128  # inside the job's own network, and below the range that the kernel hands out
_SAY_READY = ("/bin/sh", "-c", 'printf .; exec "$@"', "sh")


class SandboxError(CodingJobsError):
    pass


@dataclass
class Command:
    argv: list[str]
    environment: dict[str, str]
    is_cli: bool = False  # it needs its vendor, and itself gives `command_environment` to the commands that it runs
    has_own_sandbox: bool = False
    arrange: Callable[[Layout], None] = field(default=lambda layout: None)  # adds the CLI's own folders


class JobSandbox:
    def __init__(self, home: Home, plan: Plan, progress: Progress, project: Project, job: Job | None = None) -> None:
        """`job` stands in for the running one where a check runs in a scratch copy of its workspace."""
        job = job or progress.job
        self.files = JobFiles(home, job, plan)
        self.is_on = job.sandbox in ("auto", "strict")
        self._marker = {JOB_VARIABLE: job.id}
        self._search_path = plan.host_environment["PATH"]
        self.command_environment: dict[str, str] = {}
        self._blocks = BlockSpotter(progress, self.files)
        self._proxy: Proxy | None = None
        if not self.is_on:
            return
        self._packages = PackageSettings(plan.host_environment)
        host = {**plan.host_environment, **self._marker}
        discover = partial(discover_registries, project.ecosystems, home, host, self._packages)
        self._egress = Egress(plan, progress, project.registries | self._packages.registries, discover)
        self._egress.report_unreachable_endpoints()
        if plan.access.allowed_egress is not None and not self.files.is_strict:
            progress.warn("allowed_egress does not limit this job, since it holds only under the profile strict.")
        self._proxy = Proxy(self._egress.admit, plan.launch.environment)
        self._listener = None if HAS_NAMESPACES else socket.create_server(("127.0.0.1", 0))
        self.proxy_port = self._listener.getsockname()[1] if self._listener else _PROXY_PORT
        self.command_ports = self._egress.command_ports() if HAS_NAMESPACES else []
        self.temp = Path("/tmp/job") if HAS_NAMESPACES else self.files.scratch / "tmp"
        for folder in self.files.writable:
            with suppress(OSError):  # it is there already, as a file, or the command will say what is wrong
                folder.mkdir(parents=True, exist_ok=True)
        self.files.cache.touch()  # gc goes by its last use
        self._packages.write_cargo_config(self.files.cache / "cargo")
        self.command_environment = {
            **self._packages.variables,
            **(OUR_IDENTITY if self.files.is_strict else {}),  # ~/.gitconfig is hidden
            **cache_variables(self.files.cache if self.files.may_write else self.temp),
            **proxy_variables(f"http://127.0.0.1:{self.proxy_port}"),
        }

    def give(self, name: str, text: str) -> Path:
        """A file for the agent to read, which keeps what it holds out of the command line."""
        path = self.files.given / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, errors="replace")
        return path

    def open_port(self, port: int) -> None:
        """For a server of the runner's own, on the machine's loopback. It must come before `spawn`."""
        if self.is_on:
            self._egress.own_ports.append(port)

    def spot_blocks(self, output: str) -> None:
        if self.is_on:
            self._blocks.scan(output)

    async def spawn(self, command: Command) -> AgentProcess:
        environment = {**command.environment, **self._marker}
        if not self._proxy:
            return await AgentProcess(command.argv, self.files.worktree, environment).connect()
        environment["TMPDIR"] = str(self.temp)
        cli_environment = proxy_variables(self._egress.cli_proxy_url(self.proxy_port))
        environment |= cli_environment if command.is_cli else self.command_environment
        if self._listener:
            self.temp.mkdir(parents=True, exist_ok=True)
            await self._proxy.serve(self._listener)
            # Seatbelt does not nest, so a CLI's own sandbox, which the driver gives our rules, stands in for ours.
            prefix = [] if command.has_own_sandbox else wrapper(self._layout(command, self.temp), self._search_path)
            return await AgentProcess([*prefix, *command.argv], self.files.worktree, environment).connect()
        for _ in range(START_TRIES):
            process = await self._spawn_in_namespaces(command, environment, self._proxy)
            if await process.stdout.read(1):
                return process
            complaint = (await process.stderr.read(2000)).decode(errors="replace").strip()
        raise SandboxError(f"The sandbox did not start ({complaint}); `coding-jobs doctor` checks it.")

    def close(self) -> None:
        self.files.steering.release()
        if self._proxy:
            self._proxy.close()

    def _layout(self, command: Command, temp: Path) -> Layout:
        layout = self.files.layout(temp)
        for number, (path, text) in enumerate(self._packages.files.items()):
            layout.replaced[path] = self.give(f"packages/{number}", text)
        if HAS_NAMESPACES and os.getuid() == 0 and not self.files.is_strict:
            # Root's files have another owner inside, which would make git read them all again at every look.
            for number, config in enumerate(git_dir / "config" for git_dir in self.files.git_dirs):
                layout.replaced[config] = copy = self.give(f"git/{number}", "")
                copy.write_bytes(config.read_bytes() + b"\n[core]\ncheckStat = minimal\n")
        command.arrange(layout)
        return layout

    async def _spawn_in_namespaces(self, command: Command, environment: dict[str, str], proxy: Proxy) -> AgentProcess:
        self.files.scratch.mkdir(exist_ok=True)
        # Never one that an agent has used: bubblewrap would follow its links when it makes mount points there.
        temp = Path(tempfile.mkdtemp(dir=self.files.scratch))
        (temp / self.temp.name).mkdir()
        prefix = wrapper(self._layout(command, temp), self._search_path)
        (info, info_end), (hold_end, hold) = os.pipe(), os.pipe()
        argv = [*prefix, "--info-fd", str(info_end), "--block-fd", str(hold_end), *_SAY_READY, *command.argv]
        with open(info, "rb") as report, open(hold, "wb"):  # closing `hold` lets the command start
            with open(info_end, "wb"), open(hold_end, "rb"):
                process = AgentProcess(argv, self.files.worktree, environment, [info_end, hold_end], is_wrapper=True)
            if started := report.read():
                forwards = [port for port in self._egress.forwarded_ports() if port != self.proxy_port]
                listeners = listen_inside(json.loads(started)["child-pid"], [self.proxy_port, *forwards])
                for listener, port in zip(listeners, [None, *forwards], strict=False):
                    await proxy.serve(listener, forward_to=port)
        return await process.connect()
