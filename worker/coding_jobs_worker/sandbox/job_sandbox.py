"""Every process of a job starts here: a CLI in its own sandbox, and all else in the one for commands."""

import asyncio
import json
import os
import shlex
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from coding_jobs.confinement import START_TRIES, Layout, wrapper
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import JOB_VARIABLE, Plan
from coding_jobs_worker.agent_process import AgentProcess
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox.blocks import BlockSpotter
from coding_jobs_worker.sandbox.command_channel import SERVER_FILES, CommandChannel, SandboxError
from coding_jobs_worker.sandbox.discovery import discover_registries
from coding_jobs_worker.sandbox.egress import Egress
from coding_jobs_worker.sandbox.files import JobFiles
from coding_jobs_worker.sandbox.git_access import GitAccess
from coding_jobs_worker.sandbox.java_settings import java_variables
from coding_jobs_worker.sandbox.namespace import listen_inside
from coding_jobs_worker.sandbox.own_code import OwnCode
from coding_jobs_worker.sandbox.package_settings import PackageSettings, cache_variables, proxy_variables
from coding_jobs_worker.sandbox.partial_clones import PartialClones
from coding_jobs_worker.sandbox.proxy import Proxy
from coding_jobs_worker.sandbox.registries import Project
from coding_jobs_worker.sandbox.users_caches import UsersCaches
from coding_jobs_worker.verdict import failure
lazy from coding_jobs_worker.control import Control  # it loads Redis, which a merge's hooks would wait for

_PROXY_PORT = 28128  # inside the job's own network, and below the range that the kernel hands out
_SAY_READY = ("/bin/sh", "-c", 'printf .; exec "$@"', "sh")


@dataclass
class Command:
    argv: list[str]
    environment: dict[str, str]
    is_cli: bool = False  # it needs its vendor, and runs its commands with `JobSandbox.commands.shell`
    arrange: Callable[[Layout], None] = field(default=lambda layout: None)  # adds the CLI's own folders
    arrange_commands: Callable[[Layout], None] = field(default=lambda layout: None)
    sends_on: list[str] = field(default_factory=list)  # programs that the CLI too must run among the commands
    inherited: list[int] = field(default_factory=list)  # descriptors
    installs: bool = False  # it is a `setup`


class Network(NamedTuple):
    pid: int  # of a process in it
    our_ports: list[int]


class JobSandbox:
    def __init__(
        self,
        home: Home,
        plan: Plan,
        progress: Progress,
        project: Project,
        job: Job | None = None,
        control: Control | None = None,
        folder: Path | None = None,
    ) -> None:
        """Only the agent has `control`. A check may have a `job` that stands in for the running one, and a `folder`."""
        job = job or progress.job
        self.files = files = JobFiles(home, job, plan, is_check=not control)
        self._own_code = OwnCode(files, plan.launch.environment["PATH"], folder or files.cwd, is_check=not control)
        self._is_unconfined = job.sandbox == "none"
        self.network: Network | None = None  # of the commands, if they have one of their own
        self.is_on = files.is_confined
        files.scratch.mkdir(exist_ok=True)
        self.wrappers: list[int] = []  # the processes whose death takes everything inside along at once
        self._launch = plan.launch
        self._control = control
        self._withheld = plan.launch.operators_secrets if job.by_member else []
        self._marker = {JOB_VARIABLE: job.id}
        self._search_path = plan.host_environment["PATH"]
        self._blocks = BlockSpotter(progress, files)
        self.own_temp: Path | None = None  # what its processes see as /tmp
        self._own_home: Path | None = None
        self._history: PartialClones | None = None
        self._server: AgentProcess | None = None
        self.temp = Path("/tmp/job") if files.has_mounts else files.scratch / "tmp"
        if not self.is_on:
            return
        self._packages = PackageSettings(plan.host_environment)
        host = {**plan.host_environment, **self._marker}
        discover = partial(discover_registries, project.ecosystems, home, host, self._packages)
        registries = project.registries | self._packages.registries
        self.egress = Egress(plan, progress, registries, discover, control.requests.opens if control else None)
        self.egress.report_unreachable_endpoints()
        if plan.access.allowed_egress is not None and not files.is_strict:
            progress.warn("allowed_egress does not limit this job, since it holds only under the profile strict.")
        self._proxy = Proxy(self.egress.admit, plan.launch.environment)
        self._listener = None if files.has_mounts else socket.create_server(("127.0.0.1", 0))
        self._proxy_port = self._listener.getsockname()[1] if self._listener else _PROXY_PORT
        for folder in (*files.writable, files.shared):
            with suppress(OSError):  # it is there already, as a file, or the command will say what is wrong
                folder.mkdir(parents=True, exist_ok=True)
        files.cache.touch()  # gc goes by its last use
        self._packages.write_cargo_config(files.cache)
        cache = files.cache if files.may_write else self.temp
        self._settings_files = dict(self._packages.replaced)
        if "maven" in project.ecosystems:
            self._settings_files |= self._packages.for_maven(cache, self._proxy_port)
        is_users = job.sandbox == "auto" and files.may_write and not job.by_member
        self._users_caches = UsersCaches(files.cache, project if is_users else Project.empty(), plan.host_environment)
        self.command_variables = {
            **self._users_caches.variables,
            **java_variables(cache, files.user_home, self._proxy_port),
            **self._packages.variables,
            **files.tools.variables,
            **cache_variables(cache),
            **proxy_variables(f"http://127.0.0.1:{self._proxy_port}"),
            "TMPDIR": str(self.temp),
        }

    @cached_property
    def commands(self) -> CommandChannel:
        """For a CLI."""

        def fail(why: str) -> None:
            assert self._control
            self._control.stop(failure("sandbox_error", why))

        return CommandChannel(self.files, self._launch.environment, fail)

    def commands_path(self, search_path: str) -> str:
        search_path = self._own_code.search_path(search_path)
        return f"{self.files.shared}/bin:{search_path}" if self.is_on and not self.files.has_mounts else search_path

    def give(self, name: str, text: str) -> Path:
        """A file for the CLI to read, which keeps what it holds out of the command line."""
        return _written(self.files.given / name, text.encode(errors="replace"))

    def open_port(self, port: int) -> None:
        """For the CLI, to a server of the runner's own on the machine's loopback. It must come before `spawn`."""
        if self.is_on:
            self.egress.own_ports.append(port)

    def spot_blocks(self, output: str) -> None:
        if self.is_on:
            self._blocks.scan(output)

    def spot_failed_write(self, path: Path) -> None:
        if self.is_on:
            self._blocks.failed_write(path)

    async def spawn(self, command: Command) -> AgentProcess:
        temp = await self._new_temp()
        if self.is_on and self._users_caches.has_to_lend:
            await asyncio.to_thread(self._users_caches.lend, look_again=command.installs)
        if not command.is_cli:
            environment = {name: value for name, value in command.environment.items() if name not in self._withheld}
            return await self._start_among_commands(command.argv, environment, temp, command.arrange, command.inherited)
        process, listener = await self._start_cli(command, temp)

        def arrange(layout: Layout) -> None:
            layout.readable += SERVER_FILES
            command.arrange_commands(layout)

        launch, channel = self._launch, self.commands
        hidden = {*launch.hidden_variables, *self._withheld}
        environment = {name: value for name, value in launch.environment.items() if name not in hidden}
        descriptors = [channel.servers_end.fileno()]
        self._server = await self._start_among_commands(channel.server_argv, environment, temp, arrange, descriptors)
        channel.connect(listener, process)
        return process

    async def withdraw_questions(self) -> None:
        if self.is_on:
            await self.egress.questions.withdraw()

    def end_commands(self) -> None:
        if "commands" in vars(self):
            self.commands.close()

    def close(self) -> None:
        self.end_commands()
        self.files.steering.release()
        if self._own_home and self._control:
            self._blocks.lost_in_home(self._own_home)
        if self._history:
            self._history.close()
        if self._server:
            self._server.stdin.close()
            self._server.stop_reading()
        if self.is_on:
            self._proxy.close()

    async def _new_temp(self) -> Path:
        """Never one that an agent has used: bubblewrap would follow its links when it makes mount points there."""
        if self.files.has_mounts:
            self.own_temp = temp = self.new_folder()
            (temp / self.temp.name).mkdir()
            return temp
        if self.is_on and self._listener:
            self.temp.mkdir(parents=True, exist_ok=True)
            await self._proxy.serve(self._listener)
        return self.temp

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.files.scratch))

    async def _start_cli(self, command: Command, temp: Path) -> tuple[AgentProcess, socket.socket | None]:
        files, channel = self.files, self.commands
        environment = command.environment | {"SHELL": str(channel.shell)}
        layout = None
        if self._is_unconfined:
            environment |= self._own_code.variables(environment)
        if self.is_on:
            environment |= {"TMPDIR": str(self.temp), **proxy_variables(self.egress.cli_proxy_url(self._proxy_port))}
            environment["PATH"] = files.without_agents_folders(environment["PATH"])
            environment["GIT_DIR"] = os.devnull  # or its own git would run what the agent has configured
            layout = files.layout(temp)
            if self._launch.credential == "login" and not files.has_mounts:
                layout.uses_keychain = True
                layout.show(files.user_home / "Library/Keychains")
            layout.readable.append(files.given)
            layout.writable.append(files.cli_home)
            for folder in self._launch.provider_folders:
                layout.show(folder)
            command.arrange(layout)
        proof = channel.install(layout if files.has_mounts else None, command.sends_on if self.is_on else [])
        start = f'({shlex.join(proof)} </dev/null >/dev/null 2>&1 &); exec "$@"'
        ports = self.egress.cli_ports() if self.is_on else []
        return await self._start(
            ["/bin/sh", "-c", start, "sh", *command.argv], environment, layout, ports, channel.port
        )

    async def _start_among_commands(
        self,
        argv: list[str],
        environment: dict[str, str],
        temp: Path,
        arrange: Callable[[Layout], None],
        descriptors: Sequence[int] = (),
    ) -> AgentProcess:
        users_path, environment = environment["PATH"], environment | self._own_code.variables(environment)
        if not self.is_on:
            return (await self._start(argv, environment, None, [], descriptors=descriptors))[0]
        files = self.files
        self._own_home = own_home = self.new_folder()
        layout = files.layout(temp)
        if files.has_own_home:
            layout.private[files.user_home] = own_home
        for number, (path, text) in enumerate(self._settings_files.items()):
            layout.replaced[path] = _written(files.shared / f"packages/{number}", text.encode(errors="replace"))
        layout.readable += self._users_caches.shown
        layout.hidden += self._users_caches.hidden
        git = GitAccess(files.workspace, files.may_write, bool(self._control), files.writable)
        git.arrange(layout, files.shared, files.has_mounts)
        self._history = None if files.is_strict else git.serve_partial_clones(files.shared)
        git_settings = _written(own_home / ".gitconfig", git.users_settings())
        environment = environment | self.command_variables | {"PATH": self.commands_path(users_path)}
        if not (files.has_mounts and files.has_own_home):
            layout.writable.append(own_home)
            environment["GIT_CONFIG_GLOBAL"] = str(git_settings)
        if not files.has_mounts:
            _written(files.shared / "bin/git", os.fsencode(git.wrapper(self._launch.environment["PATH"]))).chmod(0o700)
        layout.links |= self._own_code.links([*layout.readable, *layout.writable, *layout.replaced])
        arrange(layout)
        ports = [*self.egress.command_ports(), *([self._history.port] if self._history else [])]
        return (await self._start(argv, environment, layout, ports, descriptors=descriptors))[0]

    async def _start(
        self,
        argv: list[str],
        environment: dict[str, str],
        layout: Layout | None,
        forwards: list[int],
        own_port: int | None = None,
        descriptors: Sequence[int] = (),
    ) -> tuple[AgentProcess, socket.socket | None]:
        """Also returns a socket that listens at `own_port` in its network, if it has one to itself."""
        cwd, environment = self.files.cwd, environment | self._marker
        if not (layout and self.files.has_mounts):
            prefix = wrapper(layout, self._search_path) if layout else []
            return await AgentProcess([*prefix, *argv], cwd, environment, descriptors).connect(), None
        is_server = "commands" in vars(self) and self.commands.servers_end.fileno() in descriptors
        forwards = [port for port in forwards if port not in (self._proxy_port, own_port)]
        for _ in range(START_TRIES):
            (info, info_end), (hold_end, hold) = os.pipe(), os.pipe()
            options = ["--info-fd", str(info_end), "--block-fd", str(hold_end), *["--as-pid-1"] * is_server]
            wrapped = [*wrapper(layout, self._search_path), *options, *_SAY_READY, *argv]
            with open(info, "rb") as report, open(hold, "wb"):  # closing `hold` lets the command start
                with open(info_end, "wb"), open(hold_end, "rb"):
                    process = AgentProcess(wrapped, cwd, environment, [info_end, hold_end, *descriptors])
                ports = [self._proxy_port, *forwards, *filter(None, [own_port])]
                self.network = Network(json.loads(started)["child-pid"], ports) if (started := report.read()) else None
                listeners = listen_inside(*self.network) if self.network else []
            for listener, port in zip(listeners, [None, *forwards], strict=False):
                await self._proxy.serve(listener, forward_to=port)
            await process.connect()
            if await process.stdout.read(1):
                self.wrappers.append(process.pid)
                return process, listeners[-1] if own_port and listeners else None
            complaint = (await process.stderr.read(2000)).decode(errors="replace").strip()
        raise SandboxError(f"The sandbox did not start ({complaint}); `coding-jobs doctor` checks it.")


def _written(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
