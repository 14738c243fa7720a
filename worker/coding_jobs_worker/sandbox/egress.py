"""Which hosts a job may reach."""

import asyncio
import hmac
import os
import re
from collections.abc import Awaitable, Callable

from coding_jobs.agents import CLIS
from coding_jobs.hosts import HostRule, as_address
from coding_jobs.plan import Plan
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox.blocks import network_refusal
from coding_jobs_worker.sandbox.host_questions import AskPerson, HostQuestions
from coding_jobs_worker.sandbox.proxy import Blocked, Request, basic_login, resolve

_MOST_FORWARDS = 100
_CLI_USER = "agent"
_CODEX_METRICS = "ab.chatgpt.com"  # its helper among the commands reports there, whatever its settings say
# Chromium calls these by itself at each start, so a refusal is no news.
_CHROMES_OWN = re.compile(
    r"(clients\d*|accounts|www|android\.clients|mtalk)\.google\.com|[\w.-]+\.gvt\d\.com|www\.gstatic\.com"
    r"|(update|content-autofill|safebrowsing\w*|clientservices|[\w-]+-pa)\.googleapis\.com"
)


class Egress:
    """Under auto the CLI, which knows a password, goes anywhere, and commands go by a list. Strict has one list."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        registries: set[HostRule],
        discover: Callable[[], Awaitable[set[HostRule]]],
        ask_person: AskPerson | None = None,
    ) -> None:
        self._progress = progress
        self._strict = progress.job.sandbox == "strict"
        self._endpoints = {rule for url in plan.launch.endpoints if (rule := HostRule.of_url(url))}
        self._listed = self._operator_list(plan)
        self._registries = set() if self._strict else registries
        self._discover = discover
        self._discovery: asyncio.Future[set[HostRule]] | None = None
        self._reported: set[str] = set()
        self.own_ports: list[int] = []  # the runner's servers for this job
        self.is_fetching = False  # for the model, so the CLI is held to its vendor and the commands' hosts
        self.questions = HostQuestions(ask_person)
        self._is_closed = progress.job.permission_level == "safe" and plan.launch.driver in CLIS  # to commands
        self._is_codex = plan.launch.driver == "codex"
        self._password = os.urandom(16).hex()

    def _operator_list(self, plan: Plan) -> set[HostRule]:
        if not self._strict:
            return set(map(HostRule.parse, plan.access.allowed_hosts))
        if plan.access.allowed_egress is not None:
            return set(map(HostRule.parse, plan.access.allowed_egress))
        return self._endpoints | {HostRule("127.0.0.1", rule.port) for rule in self._endpoints if rule.is_loopback}

    def cli_proxy_url(self, port: int) -> str:
        return f"http://{_CLI_USER}:{self._password}@127.0.0.1:{port}"

    def command_ports(self) -> list[int]:
        """Ports of the machine's loopback that commands may use. Clients do not send those through a proxy."""
        return [] if self._is_closed else self._loopback_ports(self._listed | self._registries)

    def cli_ports(self) -> list[int]:
        return sorted({*self.command_ports(), *self._loopback_ports(self._endpoints), *self.own_ports})

    def _loopback_ports(self, rules: set[HostRule]) -> list[int]:
        ports = sorted({rule.port for rule in rules if rule.is_loopback and rule.port})[:_MOST_FORWARDS]
        return [port for port in ports if not self._strict or self._is_listed("127.0.0.1", port)]

    def report_unreachable_endpoints(self) -> None:
        """A loopback port that is not forwarded just refuses the connection, and the proxy never hears of it."""
        for rule in self._endpoints:
            if rule.is_loopback and rule.port not in self.cli_ports():
                self._block(f"127.0.0.1:{rule.port}", "is not listed")

    async def admit(self, request: Request) -> list[str]:
        host, port = request.host, request.port
        is_cli = hmac.compare_digest(request.login.encode(), basic_login(_CLI_USER, self._password).encode())
        if is_cli and not self._strict and (not self.is_fetching or HostRule(host, port) in self._endpoints):
            return await resolve(host, port)
        if self._is_codex and host == _CODEX_METRICS and not self._is_listed(host, port):
            raise Blocked("the metrics of Codex's helper are not listed")
        if self._is_closed and not is_cli:
            self._progress.denied(message := f"network access under safe ({host}); use --permission-level edit")
            raise Blocked(message)
        if "Chrome/" in request.program and _CHROMES_OWN.fullmatch(host) and not self._is_listed(host, port):
            raise Blocked("the browser's own services are not listed")
        await self.require_allowed(HostRule(host, port), request.is_gone)
        addresses = await resolve(host, port)
        for text in addresses:
            address = as_address(text.partition("%")[0])
            # Auto lets a name lead to a private registry, but never to where clouds hand out credentials.
            suspect = address and (not address.is_global if self._strict else address.is_link_local)
            if suspect and not self._is_listed(str(address), port):
                raise self._block(str(HostRule(str(address), port)), f"is a private address, which {host} resolves to")
        return addresses

    async def require_allowed(self, destination: HostRule, is_gone: Callable[[], bool] = lambda: False) -> None:
        """For commands, and for the pages that the CLI fetches."""
        if not await self._is_allowed(destination.host, destination.port or 0):
            answer = await self.questions.ask(destination, is_gone)
            if not answer.granted:
                raise Blocked(f"{self._block(str(destination), 'is not listed')} {answer.text}".strip())

    def _is_listed(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self._listed)

    async def _is_allowed(self, host: str, port: int) -> bool:
        if self._is_listed(host, port) or HostRule(host, port) in self._registries:
            return True
        if host == "127.0.0.1" and port in self.command_ports():
            return True
        if self._strict:
            return False
        self._discovery = self._discovery or asyncio.ensure_future(self._discover())
        return HostRule(host, port) in await asyncio.shield(self._discovery)

    def _block(self, destination: str, why: str) -> Blocked:
        refusal = network_refusal(self._progress.job, destination, why)
        if destination not in self._reported:
            self._reported.add(destination)
            self._progress.denied(*refusal)
        return Blocked(refusal.message)
