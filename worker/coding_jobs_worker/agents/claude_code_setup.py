"""The command line, settings and folders with which Claude Code starts."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from coding_jobs.agents.claude_code import ClaudeCode, state_file
from coding_jobs.agents.json_settings import parse_json_settings, read_json_settings
from coding_jobs.confinement import HAS_NAMESPACES, Layout
from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.plan import JOB_SERVER
from coding_jobs_worker.agents.cli_setup import CliSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.instructions import instructions
from coding_jobs_worker.agents.session_files.claude_code import ClaudeCodeSession
from coding_jobs_worker.included_secrets import secrets_among
from coding_jobs_worker.sandbox import Command

_READ_TOOLS = ("Read", "Grep", "Glob", "Agent")
_EDIT_TOOLS = ("Bash", "Edit", "Write", "NotebookEdit", "TodoWrite")
_WEB_TOOLS = ("WebFetch", "WebSearch")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_CARRIED_SETTINGS = ("model", "effortLevel", "alwaysThinkingEnabled", "language", "modelOverrides")
_PROVIDER_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")
# What the user's own next session would run or obey.
_SETTINGS_FILES = ("settings.json", "CLAUDE.md", "hooks", "plugins", "skills", "agents", "commands", "rules", "local")
_SWITCHES = (
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",  # one would keep the CLI alive after its result
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
)
_INNER_PROXY_PORT = 3128
_LOWEST_PORT = 1024  # that a command may listen on


def _names_a_proxy(variable: str) -> bool:
    return variable.lower() in ("http_proxy", "https_proxy", "all_proxy")


class ClaudeCodeSetup(CliSetup):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._config_dir = self._files.private_state if self._files.is_strict else self._user_dir
        self._user_settings = read_json_settings(self._user_dir / "settings.json")
        self._is_sandboxed = self._sandbox.is_on and self._job.permission_level == "edit"

    def import_session(self, session_id: str) -> bool:
        """Whether the session can be continued. Under strict it is first brought into the job's own folder."""
        if self._files.is_strict:
            ClaudeCodeSession(session_id).bring_in(self._user_dir, self._config_dir, self._files.worktree)
        return bool(ClaudeCode().find_transcript(self._config_dir, session_id))

    def command(self, session_arguments: list[str]) -> Command:
        job, give = self._job, self._sandbox.give
        servers = self._mcp_servers()
        self._assignment.progress.redact.add(secrets_among(servers))
        if url := self._assignment.tools_url:
            servers[JOB_SERVER] = {"type": "http", "url": url}
        allowed = [f"mcp__{name}" for name in servers]
        if job.sandbox != "unavailable" and self._files.may_write:
            allowed.append("Bash")
        allowed += [f"Read(/{path}{below})" for path in self._files.opened for below in ("", "/**")]
        tools = [*_READ_TOOLS, *(_EDIT_TOOLS if self._files.may_write else ())]
        tools += _WEB_TOOLS if job.permission_level == "full" else ()
        tools = [*filter(self._assignment.allows, tools), "AskUserQuestion"]
        user_files = [self._user_dir / "CLAUDE.md", *sorted(self._user_dir.glob("rules/**/*.md"))]
        argv = [
            *self._launch.argv,
            *("-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
            "--include-partial-messages",  # the only sign of life during a long answer
            *(
                "--setting-sources=",
                "--strict-mcp-config",
                "--disable-slash-commands",
                "--permission-prompt-tool=stdio",
            ),
            f"--permission-mode={'acceptEdits' if self._files.may_write else 'manual'}",
            f"--tools={','.join(tools)}",
            f"--settings={give('settings.json', json.dumps(self._settings(allowed)))}",
            f"--append-system-prompt-file={give('instructions.md', instructions(self._assignment, user_files))}",
            "--system-prompt-snapshot=off",  # or a resumed session would keep the instructions of its first job
            *session_arguments,
        ]
        if servers:
            argv.append(f"--mcp-config={give('mcp.json', json.dumps({'mcpServers': servers}))}")
        if job.effort and job.effort not in _EFFORTS:
            self._assignment.progress.warn(
                f"Claude Code ignores the effort {job.effort}; it has {', '.join(_EFFORTS)}."
            )
        argv += [f"--{name}={value}" for name, value in (("model", job.model), ("effort", job.effort)) if value]
        self._config_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Command(argv, self._environment(), is_cli=True, has_own_sandbox=True, arrange=self._arrange)

    def _environment(self) -> dict[str, str]:
        milliseconds = str(int(self._job.timeout * 1000) + 60_000)  # the job's own timeout is the one that counts
        environment = {
            "CLAUDE_CODE_MAX_RETRIES": "6",
            "BASH_DEFAULT_TIMEOUT_MS": milliseconds,
            "BASH_MAX_TIMEOUT_MS": milliseconds,
            "MCP_TOOL_TIMEOUT": milliseconds,
            **self._launch.environment,
            **dict.fromkeys(_SWITCHES, "1"),
            "CLAUDE_ENV_FILE": str(self._sandbox.give("environment.sh", self._shell_preamble())),
        }
        if self._files.is_strict:
            environment["CLAUDE_CONFIG_DIR"] = str(self._config_dir)
            if self._launch.credential == "login":
                environment["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(self._user_dir)
        return environment

    def _shell_preamble(self) -> str:
        """Runs before each command, inside the CLI's sandbox, which has a proxy address and a loopback of its own."""
        lines = [f"unset {name}" for name in self._launch.hidden_variables]
        for name, value in self._sandbox.command_environment.items():
            if not self._is_sandboxed or not _names_a_proxy(name):
                lines.append(f"export {name}={shlex.quote(value)}")
        if self._is_sandboxed and (ports := [port for port in self._sandbox.command_ports if port >= _LOWEST_PORT]):
            for port in ports:
                there = f"PROXY:127.0.0.1:127.0.0.1:{port},proxyport={_INNER_PROXY_PORT}"
                lines.append(
                    f"(socat TCP4-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr {there} </dev/null &>/dev/null &)"
                )
            # The CLI's own bridge listens on IPv6 too, where there is that, and is then only in the second table.
            listening = [
                f"grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp{{,6}}" for port in [*ports, _INNER_PROXY_PORT]
            ]
            lines.append(f"for _ in {{1..400}}; do {' && '.join(listening)} && break; sleep 0.005; done")
        return "\n".join([*lines, ""])

    def _arrange(self, layout: Layout) -> None:
        """The whole folder is shared, never the login file alone: a refresh replaces that file by renaming."""
        layout.writable.append(self._config_dir)
        if not self._files.is_strict:
            layout.show(state_file(self._launch.environment))
        if not self._files.is_strict or self._launch.credential == "login":
            layout.share(self._user_dir, _SETTINGS_FILES, make_missing=self._job.permission_level == "full")

    def _settings(self, allowed: list[str]) -> dict[str, Any]:
        sources = {"user": self._user_settings, "repo": self._repository_file(".claude/settings.json")}
        carried = _CARRIED_SETTINGS + (_PROVIDER_SETTINGS if self._launch.credential == "provider" else ())
        settings = {name: self._user_settings[name] for name in carried if name in self._user_settings}
        hooks: dict[str, list[Any]] = {}
        for source in self._assignment.trusts(self._launch.hooks):
            for event, matchers in sources[source].get("hooks", {}).items():
                hooks.setdefault(event, []).extend(matchers)
        for source in self._assignment.trusts(self._launch.allow_rules):
            allowed = allowed + sources[source].get("permissions", {}).get("allow", [])
        denying = [*sources.values(), *self._checkout_settings()]
        denied = [rule for source in denying for rule in source.get("permissions", {}).get("deny", [])]
        permissions = {"allow": allowed, "deny": denied}
        if self._job.permission_level != "full":
            denied += [
                f"{tool}(/{path}{below})"
                for path in self._off_limits()
                for tool in ("Read", "Edit")
                for below in ("", "/**")
            ]
            denied.append("Read(//proc/**)")
        settings |= {"crossSessionInbound": "refuse", "hooks": hooks, "permissions": permissions}
        if self._is_sandboxed:
            permissions["additionalDirectories"] = [str(path) for path in (*self._files.writable, self._sandbox.temp)]
            settings["sandbox"] = self._own_sandbox()
        return settings

    def _off_limits(self) -> list[Path]:
        """What the CLI needs and its tools must not touch."""
        paths = [self._user_dir, self._config_dir, state_file(self._launch.environment), *self._launch.provider_folders]
        return list(dict.fromkeys(paths + ([] if HAS_NAMESPACES else self._files.secrets)))

    def _opened(self) -> list[Path]:
        """What config.toml opens, unless allowing it would override a denial."""
        off_limits = self._off_limits()
        paths = [*self._files.opened, *self._files.writable]
        return [path for path in paths if not any(closed.is_relative_to(path) for closed in off_limits)]

    def _own_sandbox(self) -> dict[str, Any]:
        files = self._files
        # The CLI's proxy address holds its password, and would stay in the environment of the sandbox's first process.
        hidden_variables = [*self._launch.hidden_variables, *filter(_names_a_proxy, self._sandbox.command_environment)]
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "enableWeakerNestedSandbox": os.getuid() == 0,  # our cover over root's /proc/sys forbids a second /proc
            "filesystem": {
                "allowWrite": [
                    str(path) for path in (*files.writable, "/tmp" if HAS_NAMESPACES else self._sandbox.temp)
                ],
                "denyRead": [str(path) for path in self._off_limits()],
                "allowRead": [str(path) for path in self._opened()],  # the CLI hides some by itself, such as ~/.aws
                "denyWrite": [] if files.is_strict else list(map(str, files.git_dirs)),
            },
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in hidden_variables]},
            "network": {
                "httpProxyPort": self._sandbox.proxy_port,
                "allowAllUnixSockets": HAS_NAMESPACES,
                "allowLocalBinding": True,
            },
        }

    def _mcp_servers(self) -> dict[str, Any]:
        names = self._assignment.trusts(self._launch.mcp_servers)
        if not names:
            return {}
        state = read_json_settings(state_file(self._launch.environment))
        for_repository = state.get("projects", {}).get(self._job.repo, {})
        known: dict[str, Any] = {}
        for source in (self._repository_file(".mcp.json"), state, for_repository):
            known |= source.get("mcpServers", {})
        return {name: known[name] for name in names if name in known}

    def _checkout_settings(self) -> list[dict[str, Any]]:
        """As they are in the user's checkout, tracked or not, if that is on this machine. Only their denials count."""
        folder, found = Path(self._job.roots[0].repo, ".claude"), []
        for name in ("settings.json", "settings.local.json"):
            try:
                found.append(read_json_settings(folder / name))
            except Refused as error:
                self._assignment.progress.warn(f"Deny rules may be missing: {error}")
        return found

    def _repository_file(self, name: str) -> dict[str, Any]:
        """From the base commit: the copy in the worktree is the agent's to edit."""
        git_dir = self._files.git_dirs[0]
        git = Git(git_dir, git_dir=git_dir, environment=self._assignment.plan.host_environment)
        try:
            return parse_json_settings(git.try_to("cat-file", "blob", f"{self._job.roots[0].submitted}:{name}"), name)
        except Refused as error:
            self._assignment.progress.warn(str(error))
            return {}
