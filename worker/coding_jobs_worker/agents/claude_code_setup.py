"""The command line, settings and folders with which Claude Code starts."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from coding_jobs.agents.claude_code import ClaudeCode, state_file
from coding_jobs.confinement import Layout
from coding_jobs.errors import Refused
from coding_jobs.json_settings import read_json_settings
from coding_jobs.plan import JOB_SERVER
from coding_jobs_worker.agents.claude_code_hooks import ClaudeCodeHooks
from coding_jobs_worker.agents.claude_code_rules import in_worktrees
from coding_jobs_worker.agents.cli_setup import CliSetup, words_in
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.instructions import Instructions
from coding_jobs_worker.agents.session_files.claude_code import ClaudeCodeSession, project_name
from coding_jobs_worker.included_secrets import secrets_among
from coding_jobs_worker.sandbox import Command

_READ_TOOLS = ("Read", "Grep", "Glob", "Agent", "Skill")
_EDIT_TOOLS = ("Bash", "Edit", "Write", "NotebookEdit", "TodoWrite")
_BACKGROUND_TOOLS = ("Monitor", "TaskOutput", "TaskStop")
_WEB_TOOLS = ("WebFetch", "WebSearch")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_CARRIED_SETTINGS = (
    *("model", "effortLevel", "alwaysThinkingEnabled", "language", "modelOverrides"),
    *("attribution", "includeCoAuthoredBy", "skillOverrides", "claudeMdExcludes"),
)
_PROVIDER_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")
# What the user's own next session would run or obey.
_SETTINGS_FILES = ("settings.json", "CLAUDE.md", "hooks", "plugins", "skills", "agents", "commands", "rules", "local")
_SWITCHES = (
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
)
_LOADED_BY_ITSELF = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules/")  # from the worktree
_PROGRAMS_OF_A_PLUGIN = (".claude-plugin", ".lsp.json", ".mcp.json", "hooks", "monitors", "settings.json", "bin")


class ClaudeCodeSetup(CliSetup):
    """The CLI gets a folder made for this job. Of the user's it sees the login, and this worktree's sessions."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._config_dir = self._files.cli_home
        self._sessions = self._files.private_state if self._files.is_strict else self._user_dir
        self._transcripts = [self._sessions / "projects" / project_name(self._files.cwd)]
        self._project = self._sandbox.give("project/.keep", "").parent
        self.instructions = ""
        self._long_output: list[Path] = []
        self._forked: list[Path] = []
        self._user_settings = read_json_settings(self._user_dir / "settings.json")
        self.hooks = ClaudeCodeHooks(assignment, self._trusted(self._launch.hooks))

    def import_session(self, session_id: str) -> bool:
        """Whether the session can be continued. Under strict it is first brought into the job's own folder."""
        if self._files.is_strict:
            ClaudeCodeSession(session_id).bring_in(self._user_dir, self._sessions, self._files.cwd)
        if not (transcript := ClaudeCode().find_transcript(self._sessions, session_id)):
            return False
        if session_id == self._job.session_id:
            self._transcripts.append(transcript.parent)
        else:
            self._forked = [transcript, transcript.with_suffix("")]
        return True

    def command(self, session_id: str, session_arguments: list[str]) -> Command:
        job, give = self._job, self._sandbox.give
        self._furnish_folder()
        long_output = Path(self._transcripts[-1].name, session_id, "tool-results")  # which the model is told to read
        (self._sessions / "projects" / long_output).mkdir(parents=True, exist_ok=True)
        self._long_output = [folder / "projects" / long_output for folder in (self._config_dir, self._sessions)]
        plugins, servers = dict(self._plugins()), self._mcp_servers()
        instructions = Instructions(self._assignment, _LOADED_BY_ITSELF)
        self.instructions = instructions.read(
            [self._user_dir / "CLAUDE.md", *sorted(self._user_dir.glob("rules/**/*.md"))]
        )
        self._files.lend_programs(words_in(self.hooks.commands))
        if "user" in self._assignment.trusts(self._launch.hooks):
            self.skills.lend(self._user_dir / "hooks")
        self._report(instructions=instructions.files, plugins=plugins, hooks=self.hooks.events, servers=servers)
        if url := self._assignment.tools_url:
            servers[JOB_SERVER] = {"type": "http", "url": url}
        argv = [
            *self._launch.argv,
            *("-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
            "--include-partial-messages",  # the only sign of life during a long answer
            # Instruction files then come from the worktree, and its settings, which could run programs, do not.
            *("--setting-sources=user,project,local", f"--project-config-root={self._project}"),
            *("--strict-mcp-config", "--permission-prompt-tool=stdio"),
            f"--permission-mode={'acceptEdits' if self._files.may_write else 'manual'}",
            f"--tools={','.join(self._tools())}",
            f"--settings={give('settings.json', json.dumps(self._settings(list(servers))))}",
            f"--append-system-prompt-file={give('instructions.md', self.instructions)}",
            "--system-prompt-snapshot=off",  # or a resumed session would keep the instructions of its first job
            *(f"--plugin-dir={folder}" for folder in plugins.values()),
            *session_arguments,
        ]
        if servers:
            argv.append(f"--mcp-config={give('mcp.json', json.dumps({'mcpServers': servers}))}")
        if job.effort and job.effort not in _EFFORTS:
            self._assignment.progress.warn(
                f"Claude Code ignores the effort {job.effort}; it has {', '.join(_EFFORTS)}."
            )
        argv += [f"--{name}={value}" for name, value in (("model", job.model), ("effort", job.effort)) if value]
        return Command(argv, self._environment(), True, self._arrange, self._arrange_commands, sends_on=["git"])

    def _tools(self) -> list[str]:
        allows, may_write = self._assignment.allows, self._files.may_write
        tools = [*_READ_TOOLS, *_EDIT_TOOLS * may_write, *_WEB_TOOLS * self.has_web]
        return [*filter(allows, tools), *_BACKGROUND_TOOLS * (may_write and allows("Bash")), "AskUserQuestion"]

    def _furnish_folder(self) -> None:
        folder, user, skills = self._config_dir, self._user_dir, self.skills
        self._transcripts[0].mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("shell-snapshots", "rm-guard"):
            (folder / name).mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (folder / "projects").symlink_to(self._sessions / "projects")
        if self._launch.credential == "login":
            state = read_json_settings(state_file(self._launch.environment))
            account = {name: state[name] for name in ("oauthAccount", "primaryApiKey") if name in state}
            (folder / ".claude.json").write_text(json.dumps(account))
        skills.gather_skills([user / "skills", ".claude/skills"], folder / "skills")
        skills.gather_commands([user / "commands", ".claude/commands"], folder / "commands")
        skills.gather_subagents([".claude/agents", user / "agents"], folder / "agents")
        (folder / "agents").mkdir(exist_ok=True)
        copies = (
            Path(top, name)
            for kind in ("skills", "commands")
            for top, _, names in os.walk(folder / kind)
            for name in names
        )
        for copy in (copy for copy in copies if copy.suffix == ".md"):  # the CLI would name our empty project folder
            copy.write_bytes(copy.read_bytes().replace(b"${CLAUDE_PROJECT_DIR}", os.fsencode(self._files.worktree)))
        for role in self._roles() if self._assignment.allows("Agent") else []:
            if role.name not in skills.subagents and "/.claude/agents/" not in role.path:
                tools = (
                    [*filter(role.allows, _READ_TOOLS + _WEB_TOOLS)] if role.permission_level == "safe" else role.tools
                )
                fields = {"name": role.name, "description": role.description, "tools": tools}
                head = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items() if value is not None)
                skills.subagents[role.name] = folder / "agents" / f"{role.name}.md"
                skills.subagents[role.name].write_text(f"---\n{head}---\n{role.prompt}\n", errors="replace")

    def _plugins(self) -> Iterator[tuple[str, Path]]:
        """Each that is installed and enabled, as a copy without the programs that the CLI would start for it."""
        if not self._users.settings_dir:
            return
        installed = read_json_settings(self._user_dir / "plugins/installed_plugins.json").get("plugins", {})
        enabled = dict(self._user_settings.get("enabledPlugins", {}))
        for name in ("settings.json", "settings.local.json") if installed else ():
            enabled |= read_json_settings(self._users.projects[0].source / ".claude" / name).get("enabledPlugins", {})
        for key, installs in installed.items():
            places = [each for each in installs if each.get("projectPath") in (None, self._job.repo)]
            if enabled.get(key) and places and (source := Path(places[-1]["installPath"])).is_dir():
                name = re.sub(r"[^\w-]", "-", key.partition("@")[0])
                yield name, self._copy_plugin(name, source)

    def _copy_plugin(self, name: str, source: Path) -> Path:
        copy, manifest = (
            self._files.shared / "plugins" / name,
            read_json_settings(source / ".claude-plugin/plugin.json"),
        )
        kept = {"name": name} | {
            key: manifest[key] for key in ("name", "skills", "commands", "agents") if key in manifest
        }
        self.skills.copy_folder(source, copy, without=_PROGRAMS_OF_A_PLUGIN)
        (copy / ".claude-plugin").mkdir(exist_ok=True)
        (copy / ".claude-plugin/plugin.json").write_text(json.dumps(kept))
        self.skills.expandable |= {f"{kept['name']}:{each}" for each in self.skills.names_of(source)}
        return copy

    def _environment(self) -> dict[str, str]:
        milliseconds = str(int(self._job.timeout * 1000) + 60_000)  # the job's own timeout is the one that counts
        channel, environment = self._sandbox.commands, self._launch.environment
        own = {
            "CLAUDE_CONFIG_DIR": str(self._config_dir),
            "CLAUDE_CODE_SHELL": str(channel.shell),
            "XDG_RUNTIME_DIR": str(self._config_dir),  # for its own sockets, which commands must not reach
        }
        if self._sandbox.is_on:
            own["PATH"] = f"{channel.folder}:{environment['PATH']}"
            # It would give commands its own PATH.
            restore = f"export PATH={shlex.quote(self._sandbox.commands_path(environment['PATH']))}\n"
            own["CLAUDE_ENV_FILE"] = str(self._sandbox.give("environment.sh", restore))
        if self._launch.credential == "login":  # empty for the usual folder, whose entry in a keychain has no suffix
            own["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = environment.get("CLAUDE_CONFIG_DIR", "")
        return {
            "CLAUDE_CODE_MAX_RETRIES": "6",
            **dict.fromkeys(["BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS", "MCP_TOOL_TIMEOUT"], milliseconds),
            **environment,
            **dict.fromkeys(_SWITCHES, "1"),
            **own,
        }

    def _arrange(self, layout: Layout) -> None:
        if self._launch.credential == "login":  # never the login's file alone: a refresh replaces that by renaming
            layout.share(self._user_dir, _SETTINGS_FILES, make_missing=self._job.permission_level == "full")
            layout.private[self._user_dir / "projects"] = self._sandbox.new_folder()
        layout.readable += [*self._forked, *self._helpers_files]
        layout.writable += self._transcripts
        # It reads the branch's name by itself.
        layout.readable += [
            each.admin_dir / name for each in self._files.checkouts for name in ("HEAD", "commondir", "gitdir")
        ]

    def _arrange_commands(self, layout: Layout) -> None:
        layout.writable.append(self._config_dir / "shell-snapshots")
        layout.readable += [self._config_dir / "rm-guard", *self._long_output]
        layout.links[self._project] = self._files.worktree  # the CLI takes it for the project, as in CLAUDE_PROJECT_DIR

    @cached_property
    def _helpers_files(self) -> list[Path]:
        helpers = [self._user_settings.get(name, "") for name in _PROVIDER_SETTINGS]
        identity = [self._launch.environment.get(f"CLAUDE_CODE_CLIENT_{name}", "") for name in ("CERT", "KEY")]
        found = self._files.named_in([*words_in(helpers * (self._launch.credential == "provider")), *identity])
        return [path for path in found if path.is_file() or path not in self._files.tools.shown]

    def _trusted(self, sources: list[str]) -> list[dict[str, Any]]:
        return [
            self._user_settings if source == "user" else self._repository_file(".claude/settings.json")
            for source in self._assignment.trusts(sources)
        ]

    def _settings(self, servers: list[str]) -> dict[str, Any]:
        files = self._files
        carried = _CARRIED_SETTINGS + (_PROVIDER_SETTINGS if self._launch.credential == "provider" else ())
        allowed = [f"mcp__{name}" for name in servers] + ["Skill", "WebSearch"]
        allowed += ["Bash", "Monitor"] * (self._job.sandbox != "unavailable" and files.may_write)
        allowed += _below("Read", [*files.opened, *files.lent, files.shared, *self._long_output])
        users = self._trusted(self._launch.allow_rules)
        allowed += [rule for source in users for rule in source.get("permissions", {}).get("allow", [])]
        denied = [
            fitted
            for each in self._deny_rules
            for rule in each.rules
            for fitted in in_worktrees(rule, each, self._users.projects, files.user_home)
        ]
        if self._job.permission_level != "full":
            denied += [*_below("Read", self._off_limits()), *_below("Edit", self._off_limits()), "Read(//proc/**)"]
            denied += _below("Edit", [self._config_dir, self._user_dir])
        # We decide about each page. Without a sandbox, a skill's own list of tools must not stand for an approval.
        asked = ["WebFetch", *["Bash", "Monitor"] * (self._job.sandbox == "unavailable" and not users)]
        permissions = {"allow": allowed, "deny": denied, "ask": asked, "disableBypassPermissionsMode": "disable"}
        beyond = {files.worktree} - {files.cwd}
        if self._sandbox.is_on and files.may_write:
            beyond |= {*files.writable, Path("/tmp") if files.has_mounts else self._sandbox.temp}
        permissions["additionalDirectories"] = sorted(map(str, beyond))
        return {name: self._user_settings[name] for name in carried if name in self._user_settings} | {
            "permissions": permissions,
            "disableAllHooks": True,
            "crossSessionInbound": "refuse",
            "skipWebFetchPreflight": True,
        }

    def _off_limits(self) -> list[Path]:
        """What the CLI needs and its tools must not touch."""
        files, user = self._files, self._user_dir
        paths = [files.given, state_file(self._launch.environment), user / f"{ClaudeCode.login_file}*"]
        paths += [self._config_dir / ".claude.json*", self._config_dir / "backups", *self._launch.provider_folders]
        paths += filter(Path.is_file, self._helpers_files)
        with suppress(OSError):
            open_to_it = [*self._transcripts, *files.lent]
            paths += [each for each in user.iterdir() if not any(path.is_relative_to(each) for path in open_to_it)]
        return list(dict.fromkeys(paths + [path for path in files.secrets if not files.has_mounts and path != user]))

    def _mcp_servers(self) -> dict[str, Any]:
        names = self._assignment.trusts(self._launch.mcp_servers)
        if not names:
            return {}
        state = read_json_settings(state_file(self._launch.environment))
        for_repository = state.get("projects", {}).get(self._job.repo, {})
        known: dict[str, Any] = {}
        for source in (self._repository_file(".mcp.json"), state, for_repository):
            known |= source.get("mcpServers", {})
        servers = {name: known[name] for name in names if name in known}
        self._assignment.progress.redact.add(secrets_among(servers))
        for server in (server for server in servers.values() if "command" in server):
            argv, server["env"] = self._among_commands(
                [server["command"], *server.get("args", [])], server.get("env", {})
            )
            server["command"], *server["args"] = argv
        return servers

    def _repository_file(self, name: str) -> dict[str, Any]:
        """From the base commit: the copy in the worktree is the agent's to edit."""
        try:
            return read_json_settings(self._users.as_submitted(self._job.roots[0]) / name)
        except Refused as error:
            self._assignment.progress.warn(
                str(error).replace(f"{self._users.as_submitted(self._job.roots[0])}{os.sep}", "")
            )
            return {}


def _below(tool: str, paths: list[Path]) -> list[str]:
    return [f"{tool}(/{path}{below})" for path in paths for below in ("", "/**")]
