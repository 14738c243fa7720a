"""The settings and folders with which OpenCode starts, and what its database says about a session."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coding_jobs.agents.opencode import OpenCode, model_list, query
from coding_jobs.confinement.secrets import config_home
from coding_jobs.models import Usage
from coding_jobs.plan import JOB_SERVER
from coding_jobs_worker.agent_process import Message
from coding_jobs_worker.agents.acp_setup import AUTH_REQUIRED, BY_A_RULE, AcpSetup
from coding_jobs_worker.agents.driver import AgentError, Assignment
from coding_jobs_worker.agents.instructions import Instructions
from coding_jobs_worker.agents.json_rpc import JsonRpc, RpcError
from coding_jobs_worker.agents.opencode_plugins import plugins_to_hide
from coding_jobs_worker.agents.opencode_rules import kept_patterns
from coding_jobs_worker.agents.opencode_subagents import subagents
from coding_jobs_worker.agents.session_files.folder import Folder
from coding_jobs_worker.agents.session_files.opencode import DATABASE, OpenCodeSession, for_import, read_messages
from coding_jobs_worker.agents.skills import Places
from coding_jobs_worker.sandbox import Command

_TOOLS = {
    "read": ("Read",),
    "grep": ("Grep",),
    "glob": ("Glob",),
    "edit": ("Edit", "Write"),
    "bash": ("Bash",),
    "skill": ("Skill",),
}
_HARMLESS = ("skill", "websearch")
_WEB_TOOLS = {"webfetch": ("WebFetch",), "websearch": ("WebSearch",)}
_SWITCHES = (
    *("OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_PURE", "OPENCODE_DISABLE_EXTERNAL_SKILLS"),
    *("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_LSP_DOWNLOAD"),
    "OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER",
)
_READ_ALONG = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")  # from each folder above a file that is read
# With these in place OpenCode does not try to install its plugin package.
_NOTHING_TO_INSTALL = {
    ".gitignore": "",
    "node_modules/.keep": "",
    "package-lock.json": json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}),
}


class OpenCodeSetup(AcpSetup):
    title = "OpenCode"
    resume_method = "session/resume"
    refusal_ends_turn = True
    passes_commands_verbatim = True

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._database = self._sessions / DATABASE
        self._user_config = self._launch.cli_settings
        self._started_ms = time.time() * 1000
        self._to_import: Path | None = None

    def command(self) -> Command:
        login, models = self._user_dir / OpenCode.login_file, model_list(self._launch.environment)
        for name, text in _NOTHING_TO_INSTALL.items():
            self._sandbox.give(f"opencode/{name}", text)
        variables = {
            **dict.fromkeys(_SWITCHES, "1"),
            "OPENCODE_CONFIG_CONTENT": json.dumps(self._config()),
            "OPENCODE_DB": str(self._database),
            "OPENCODE_SERVER_PASSWORD": os.urandom(16).hex(),  # it serves its whole API on loopback
            "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS": str(int(self._job.timeout * 1000) + 60_000),
            **dict.fromkeys(["XDG_CONFIG_HOME", "OPENCODE_TEST_HOME"], str(self._files.given)),
            **dict.fromkeys(["XDG_DATA_HOME", "XDG_STATE_HOME"], str(self._home)),
            "BUN_TMPDIR": str(self._home),  # it unpacks libraries there, which commands must not replace
            "XDG_CACHE_HOME": str(self._sessions),
            "PATH": f"{self._launch.environment['PATH']}:{models.with_name('bin')}",  # with the rg that it has fetched
            **({"OPENCODE_MODELS_PATH": str(models)} if models.exists() else {}),
        }
        link = self._home / "opencode/auth.json"
        link.unlink(missing_ok=True)
        if self._launch.credential == "login":
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(login)
        else:
            variables["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"  # they serve the logins
        argv = [*self._launch.argv, "acp"]
        if self._to_import:
            argv = ["/bin/sh", "-c", '"$1" import "$0" >&2 && rm "$0" && exec "$@"', str(self._to_import), *argv]
        self._readable += [models, models.with_name("bin")]
        self._hidden += plugins_to_hide(self._files.worktree, self._files.cwd, can_hide=self._sandbox.is_on)
        return self._command(argv, variables, login)

    def _config(self) -> dict[str, Any]:
        assignment, folder = self._assignment, config_home(self._launch.environment) / "opencode"
        own = next(filter(Path.exists, [folder / "AGENTS.md"]), self._files.user_home / ".claude/CLAUDE.md")
        named = [name.replace("~", str(self._files.user_home), 1) for name in self._user_config.get("instructions", [])]
        instructions = Instructions(assignment)
        text = instructions.read([own, *(Path(name) for name in named if name.startswith("/"))])
        servers = {
            name: dict(self._user_config["mcp"][name]) for name in assignment.trusts(list(self._user_config["mcp"]))
        }
        for server in (server for server in servers.values() if "command" in server):
            server["command"], server["environment"] = self._among_commands(
                server["command"], server.get("environment", {})
            )
        self._gather(folder)
        declared = self._subagents(folder)
        self._report(instructions=instructions.files, servers=servers, subagents=declared)
        if assignment.tools_url:
            milliseconds = int(self._job.timeout * 1000)
            servers[JOB_SERVER] = {
                "type": "remote",
                "url": assignment.tools_url,
                "oauth": False,
                "timeout": milliseconds,
            }
        permissions = self._permissions(list(servers))
        return self._user_config | {
            "instructions": [str(assignment.sandbox.give("instructions.md", text))],
            "shell": str(self._sandbox.commands.shell),
            "permission": permissions | ({"task": kept_patterns("task", self._rules(), "allow")} if declared else {}),
            "mcp": servers,
            "agent": {name: {"disable": True} for name in ("title", "general", "explore")} | declared,
            **dict.fromkeys(["snapshot", "formatter", "lsp"], False),  # each runs the worktree's code as the CLI
        }

    def _gather(self, user: Path) -> None:
        others = [".claude/skills", ".agents/skills"]
        places: Places = [".opencode/skills", ".opencode/skill", *others, user / "skills", user / "skill"]
        target = self._files.given / "opencode/skills"
        self.skills.gather_skills([*places, *(self._files.user_home / name for name in others)], target)
        self.skills.gather_commands([".opencode/commands", ".opencode/command", user / "commands", user / "command"])

    def _subagents(self, user: Path) -> dict[str, Any]:
        if self.commands_need_approval or not all(map(self._assignment.allows, ("Agent", "Bash"))):
            return {}
        self.skills.gather_subagents([".opencode/agents", ".opencode/agent", user / "agents", user / "agent"])
        return subagents(self._roles(), self.skills.subagents, kept_patterns("bash", self._rules(), "allow"))

    def _rules(self) -> list[Any]:
        found = [json.loads(rule) for each in self._deny_rules for rule in each.rules]
        return [self._user_config.get("permission") or {}, *found]

    def _permissions(self, servers: list[str]) -> dict[str, Any]:
        """The last rule that matches decides. Each tool asks, once, and the driver looks at its paths."""
        tools = self._tools_of_the_role(_TOOLS | (_WEB_TOOLS if self.has_web else {}))
        allowed = ["external_directory", "doom_loop", "todowrite", "invalid", *(f"{name}_*" for name in servers)]
        rules: dict[str, Any] = {"*": "deny", **dict.fromkeys(allowed, "allow")}
        theirs = self._rules()
        for tool in tools:
            usual = "allow" if tool in _HARMLESS else "ask"
            ours = kept_patterns(tool, theirs, usual)
            rules[tool] = ours["*"] if tool in _WEB_TOOLS else ours  # those take no patterns
        for source in (each for each in theirs if isinstance(each, dict)):  # such as one tool of an MCP server
            rules |= {name: "deny" for name, act in source.items() if act == "deny" and "_" in name}
        return rules

    def take_up(self, session_id: str) -> bool:
        session, folder = OpenCodeSession(session_id), Folder(self._sessions)
        if folder.has(session.arrival):
            self._to_import = self._sessions / session.arrival
        return session.is_in(folder)

    def fork(self, session_id: str) -> str:
        """OpenCode's own fork would stay bound to the first directory. An import binds it to the worktree."""
        new_id, messages = (
            f"ses_{os.urandom(13).hex()}",
            read_messages((self._user_dir / DATABASE).resolve(), session_id),
        )
        self._to_import = self._home / "fork.json"
        self._to_import.write_bytes(for_import(messages, new_id))
        return new_id

    async def choose_model(self, rpc: JsonRpc, session_id: str) -> None:
        """Left to itself OpenCode keeps a resumed session's model, and replaces an unknown one without a word."""

        async def choose(option: str, value: str) -> None:
            await rpc.call("session/set_config_option", {"sessionId": session_id, "configId": option, "value": value})

        await choose("mode", "build")
        if model := self._user_config.get("model"):
            try:
                await choose("model", model)
            except RpcError:
                raise AgentError(f"it has no model {model}; `opencode models` lists them") from None
        if effort := self._job.effort:
            try:
                await choose("effort", effort)
            except RpcError:
                self._assignment.progress.warn(f"OpenCode has no effort {effort} for this model, so it is ignored.")

    def _replies(self, session_id: str) -> list[Message]:
        """Its subagents' too."""
        sessions = "SELECT id FROM session WHERE ? IN (id, parent_id)"
        statement = f"SELECT data FROM message WHERE session_id IN ({sessions}) AND time_created >= ? ORDER BY id"
        messages = [json.loads(row["data"]) for row in query(self._database, statement, session_id, self._started_ms)]
        return [message for message in messages if message["role"] == "assistant"]

    def usage(self, session_id: str) -> Usage:
        total = Usage()
        for reply in self._replies(session_id):
            tokens = reply["tokens"]
            total += Usage(
                input_tokens=tokens["input"] + sum(tokens["cache"].values()),
                output_tokens=tokens["output"] + tokens["reasoning"],
                cost_usd=reply["cost"] or None,  # 0 stands for a price that it does not know
            )
        return total

    def keeps_unanswered(self, session_id: str, text: str) -> bool:
        statement = "SELECT 1 FROM part WHERE session_id = ? AND time_created >= ? AND json_extract(data, '$.text') = ?"
        return bool(query(self._database, statement, session_id, self._started_ms, text))

    def http_status(self, session_id: str, error: RpcError) -> int | None:
        if error.code == AUTH_REQUIRED:
            return 401
        problems = [reply.get("error", {}).get("data", {}) for reply in self._replies(session_id)[-1:]]
        return next((problem.get("statusCode") for problem in problems), None)

    def own_refusal(self, error: str) -> str | None:
        return BY_A_RULE if error.startswith("The user has specified a rule") else None

    def command_folder(self, call: Message) -> str | None:
        return call["arguments"].get("workdir") or None

    def is_vendors_tool(self, call: Message) -> bool:
        """It does not ask about those."""
        return False

    def unchecked_reads(self, call: Message) -> Iterator[Path]:
        worktree, arguments = self._files.worktree, call["arguments"]
        named = self._files.cwd / str(arguments.get("filePath" if call["kind"] == "read" else "path") or "")
        for path in {named, Path(os.path.normpath(named))}:
            yield path
            if call["kind"] == "read":
                folders = [folder for folder in path.parents if folder.is_relative_to(worktree) and folder != worktree]
                yield from (folder / name for folder in folders for name in _READ_ALONG)

    @property
    def own_output(self) -> list[Path]:
        return [self._home / "opencode/tool-output"]
