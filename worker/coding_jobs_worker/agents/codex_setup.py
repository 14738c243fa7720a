"""The command line, thread settings and folders with which Codex starts."""

import ast
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs.agents.codex import read_codex_config
from coding_jobs.confinement import Layout
from coding_jobs.deny_rules import DenyRules
from coding_jobs.disk import remove_folder
from coding_jobs.errors import Refused
from coding_jobs.json_settings import read_json_settings, strings_in
from coding_jobs.plan import JOB_SERVER
from coding_jobs_worker.agents.cli_setup import CliSetup, words_in
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.instructions import Instructions
from coding_jobs_worker.agents.session_files.codex import CodexSession
from coding_jobs_worker.sandbox import Command

_COPIED = ("config.toml", "hooks.json", "AGENTS.md", "AGENTS.override.md")
_NOT_LINKED = (*_COPIED, "environments.toml", "rules", "skills", "plugins", "tmp")
_FEATURES_OFF = (
    "plugins",
    "apps",
    "goals",  # Codex would start further turns by itself
    "shell_snapshot",  # writes the environment, keys included, to a file
    "unbounded_connection_retries",
)
_TOOL_SECONDS = 7 * 86400  # the job's own timeout is the one that counts
_ENVIRONMENT = "job"
_USERS_FOLDER = Path("/run/coding-jobs/codex")  # while the job's own is in its place


def _forbidding_rules(found: DenyRules) -> Iterator[str]:
    """A rules file is Starlark, which Python can parse."""
    for source in found.rules:
        try:
            calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
            for call in calls:
                words = {word.arg: word.value for word in call.keywords}
                if "decision" in words and ast.literal_eval(words["decision"]) == "forbidden":
                    values = (f"{name}={ast.literal_eval(value)!r}" for name, value in words.items())
                    yield f"{ast.unparse(call.func)}({', '.join([*map(ast.unparse, call.args), *values])})"
        except SyntaxError, ValueError:
            raise Refused(
                f"Without a sandbox the forbidden rules in {found.file} cannot be told from those that allow; "
                "write them with plain values, or install the sandbox."
            ) from None


class CodexSetup(CliSetup):
    """In a sandbox Codex gets a folder made for this job, which sends its commands and edits to the other sandbox."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        files = self._files
        self._rules = self._rules_to_keep()
        self._is_private = self._sandbox.is_on or self._rules is not None
        self._folder = files.private_state if files.is_strict else files.cli_home
        # Its database has each session's path, so the user's can be used only from the folder's usual place.
        self._takes_users_place = files.has_mounts and not files.is_strict
        self._config_dir = self._folder if self._is_private and not self._takes_users_place else self._user_dir
        self._config = read_codex_config(self._user_dir)
        self._commands_folder = files.scratch / "codex-commands"
        self.skills_folder = files.shared / "skills"
        self.instructions = ""
        self._subagents: dict[str, Any] = {}

    def _rules_to_keep(self) -> list[str] | None:
        """None: the user's own folder of rules will do. Without a sandbox an allow rule would skip the approval."""
        drops_allowing = self._job.sandbox == "unavailable" and not self._assignment.trusts(self._launch.allow_rules)
        found = self._deny_rules
        if not (self._sandbox.is_on or any(drops_allowing or each.repo for each in found)):
            return None
        is_unsafe = self._job.sandbox == "unavailable"
        return [
            "\n".join(_forbidding_rules(each) if drops_allowing or (is_unsafe and each.repo) else each.rules)
            for each in found
        ]

    def command(self) -> Command:
        self._user_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._gather()
        argv = [*self._launch.argv, "app-server", *(f"--disable={name}" for name in _FEATURES_OFF)]
        if self._launch.login_key:
            argv += ["-c", 'cli_auth_credentials_store="ephemeral"']  # or the key would overwrite the user's login
        environment = dict(self._launch.environment)
        if self._is_private:
            self._furnish_folder()
            environment["CODEX_HOME"] = str(self._config_dir)
        if self._takes_users_place:
            environment["CODEX_SQLITE_HOME"] = str(_USERS_FOLDER)
        return Command(argv, environment, True, self._arrange, self._arrange_commands)

    def _gather(self) -> None:
        user, skills, files = self._user_dir, self.skills, self._files
        enabled = [key.partition("@") for key, each in self._config.get("plugins", {}).items() if each.get("enabled")]
        versions = (sorted(user.glob(f"plugins/cache/{market}/{name}/*/skills")) for name, _, market in enabled)
        plugins = [folders[-1] for folders in versions if folders]
        own = [user / "skills", files.user_home / ".agents/skills", *plugins]
        skills.gather_skills([".agents/skills", ".codex/skills", *own], self.skills_folder)
        skills.gather_commands([user / "prompts"])
        for name, folder in skills.skills.items():  # it finds these by itself, and would list them twice
            if any((files.worktree / each / "skills" / name / "SKILL.md").exists() for each in (".agents", ".codex")):
                skills.skills[name] = folder.rename(folder.with_name(f".{name}"))
        skills.gather_subagents([".codex/agents", user / "agents"])
        self._subagents = dict(self._declared_subagents())
        own_instructions = [str(user / name) for name in ("AGENTS.override.md", "AGENTS.md") if (user / name).is_file()]
        instructions = Instructions(self._assignment)
        self.instructions = instructions.read()
        servers = [name for name in self._assignment.trusts(self._launch.mcp_servers) if name in self._servers]
        for server in (self._servers[name] for name in servers):
            files.lend_programs([server.get("command", ""), *server.get("args", [])])
        if self._assignment.trusts(self._launch.hooks):  # Codex runs them with a shell, and so among the commands
            files.lend_programs(
                words_in(strings_in([read_json_settings(user / "hooks.json"), self._config.get("hooks")]))
            )
        self._report(
            instructions=[*own_instructions[:1], *instructions.files], subagents=self._subagents, servers=servers
        )

    @property
    def _servers(self) -> dict[str, Any]:
        return dict(self._config.get("mcp_servers", {}))

    def _declared_subagents(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Only their words and their model: such a file can hold any setting, MCP servers included."""
        found = {
            role.name: {"description": role.description, "developer_instructions": role.prompt}
            for role in self._roles()
        }
        for name, path in self.skills.subagents.items():
            with suppress(Refused):
                declared = read_codex_config(path.parent, path.name)
                found[declared.get("name", name)] = declared
        for number, (name, declared) in enumerate(found.items()):
            kept = [key for key in ("developer_instructions", "model", "model_reasoning_effort") if key in declared]
            text = "".join(f"{key} = {json.dumps(declared[key], ensure_ascii=False)}\n" for key in kept)
            file = self._sandbox.give(f"agents/{number}.toml", text)
            yield name, {"description": declared.get("description", name), "config_file": str(file)}

    def _furnish_folder(self) -> None:
        """The login is linked, never copied: its refresh token works once, so two copies log each other out."""
        user, give = self._user_dir, self._sandbox.give
        self._folder.mkdir(mode=0o700, exist_ok=True)
        names = ["auth.json"] if self._launch.credential == "login" else []
        if not self._files.is_strict:
            for name in ("sessions", "thread-writer-locks"):
                (user / name).mkdir(exist_ok=True)
            names += [
                each.name for each in user.iterdir() if each.name not in _NOT_LINKED and ".sqlite" not in each.name
            ]
        links = {name: (_USERS_FOLDER if self._takes_users_place else user) / name for name in names}
        links |= {
            name: give(name, (user / name).read_text(errors="replace")) for name in _COPIED if (user / name).is_file()
        }
        remove_folder(rules := self._files.given / "rules")
        for number, text in enumerate(self._rules or [""]):
            give(f"rules/{number}.rules", f"{text}\n")
        links["rules"] = rules
        if self._sandbox.is_on:
            links["environments.toml"] = give("environments.toml", self._environments())
        for link in filter(Path.is_symlink, self._folder.iterdir()):
            link.unlink()
        for name, target in links.items():
            with suppress(FileExistsError):
                (self._folder / name).symlink_to(target)
        (self._folder / "skills").mkdir(exist_ok=True)

    def _environments(self) -> str:
        """The program itself, where that can be told: `pkill node` in a command would end its launcher."""
        program = '"$(readlink /proc/$PPID/exe)"' if self._files.has_mounts else shlex.join(self._launch.argv)
        self._commands_folder.mkdir(exist_ok=True)
        start = f'CODEX_HOME={shlex.quote(str(self._commands_folder))} exec "$@" exec-server --listen stdio'
        script = f"exec {shlex.join([str(self._sandbox.commands.shell), '-c', start, 'codex'])} {program}"
        environment = (
            f'id = "{_ENVIRONMENT}"\nprogram = "/bin/sh"\nargs = {json.dumps(["-c", script], ensure_ascii=False)}\n'
        )
        return f'default = "{_ENVIRONMENT}"\ninclude_local = false\n[[environments]]\n{environment}'

    def with_real_names(self, complaint: str) -> str:
        """Codex names our copies of the files of rules."""
        return re.sub(r"/\S*/rules/(\d+)\.rules", lambda copy: self._deny_rules[int(copy[1])].file, complaint)

    def import_session(self, session_id: str) -> None:
        if self._files.is_strict:
            CodexSession(session_id).bring_in(self._user_dir, self._folder, self._files.cwd)

    def _arrange(self, layout: Layout) -> None:
        layout.writable.append(self._folder)
        layout.readable += self._files.named_in(list(strings_in(self._config)))
        if self._takes_users_place:
            layout.private |= {self._user_dir: self._folder, _USERS_FOLDER: self._user_dir}
        elif not self._files.is_strict or self._launch.credential == "login":
            layout.share(self._user_dir, _NOT_LINKED)

    def _arrange_commands(self, layout: Layout) -> None:
        layout.writable.append(self._commands_folder)
        # The skills that come with Codex, which the model reads with a command.
        if self._config_dir / "skills" not in self._files.lent:
            layout.replaced[self._config_dir / "skills"] = self._folder / "skills"

    def thread_settings(self, user_config: dict[str, Any]) -> dict[str, Any]:
        """For starting, resuming and forking alike: a thread does not remember its sandbox."""
        has_hooks = bool(self._assignment.trusts(self._launch.hooks))
        may_search = (self.has_web or not self._sandbox.is_on) and self._assignment.allows("WebSearch")
        config: dict[str, Any] = {
            "allow_login_shell": False,  # it would reset PATH
            "shell_environment_policy.exclude": [
                *((user_config.get("shell_environment_policy") or {}).get("exclude") or []),
                *self._launch.hidden_variables,
                "CODEX_HOME",
            ],
            "mcp_servers": {
                name: self._server(name, each) for name, each in (user_config.get("mcp_servers") or {}).items()
            },
            "features.hooks": has_hooks,
            # Trust would load the worktree's .codex folder, which the agent can write.
            "projects": {str(each): {"trust_level": "untrusted"} for each in (self._files.worktree, self._files.cwd)},
            **({"bypass_hook_trust": True} if has_hooks else {"notify": []}),
            **({} if may_search else {"web_search": "disabled"}),
            **{f"agents.{name}": declared for name, declared in self._subagents.items() if "." not in name},
        }
        if url := self._assignment.tools_url:
            own = {
                "url": url,
                "default_tools_approval_mode": "approve",
                "tool_timeout_sec": _TOOL_SECONDS,
                "required": True,
            }
            config["mcp_servers"][JOB_SERVER] = own
        if (base_url := self._launch.environment.get("OPENAI_BASE_URL")) and not user_config.get("openai_base_url"):
            config["openai_base_url"] = base_url
        return {
            "approvalsReviewer": "user",
            "sandbox": "danger-full-access",
            # Without a sandbox Codex asks before every command and every edit. With `never` it would refuse `rm -f`.
            "approvalPolicy": "untrusted" if self._job.sandbox == "unavailable" else "on-request",
            "model": self._job.model,
            "config": config,
        }

    def _server(self, name: str, declared: dict[str, Any]) -> dict[str, Any]:
        if name not in self._assignment.trusts(self._launch.mcp_servers):
            return {"enabled": False}
        settings: dict[str, Any] = {"default_tools_approval_mode": "approve"}
        if self._sandbox.is_on and declared.get("command") and not self._job.by_member:
            settings |= {"environment_id": _ENVIRONMENT, "cwd": declared.get("cwd") or str(self._files.worktree)}
            settings["env"] = (declared.get("env") or {}) | self._sandbox.command_variables  # Codex would drop those
        return settings
