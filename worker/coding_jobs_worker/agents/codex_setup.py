"""The command line, thread settings and folders with which Codex starts."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs.confinement import HAS_NAMESPACES, Layout
from coding_jobs.plan import JOB_SERVER
from coding_jobs_worker.agents.cli_setup import NO_REPOSITORY, CliSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.session_files.codex import CodexSession
from coding_jobs_worker.sandbox import Command

# What the user's own next session would run or obey.
_COPIED = ("config.toml", "hooks.json", "AGENTS.md", "AGENTS.override.md")
_SETTINGS_FILES = (*_COPIED, ".env", "rules", "prompts", "plugins")
_FEATURES_OFF = (
    "plugins",
    "apps",
    "goals",  # Codex would start further turns by itself
    "shell_snapshot",  # writes the environment, keys included, to a file
    "unbounded_connection_retries",
)
_TOOL_SECONDS = 7 * 86400  # the job's own timeout is the one that counts
PROFILE = "coding-jobs"


def _forbidding_rules(source: str) -> list[str]:
    """A rules file is Starlark, which Python can parse."""
    with suppress(SyntaxError, ValueError):
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
        decisions = [(call, word.value) for call in calls for word in call.keywords if word.arg == "decision"]
        plain = [
            (call, value) for call, value in decisions if sum(isinstance(n, ast.Name) for n in ast.walk(call)) == 1
        ]
        return [ast.unparse(call) for call, value in plain if getattr(value, "value", None) == "forbidden"]
    return []


class CodexSetup(CliSetup):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._rules = self._rules_to_keep()
        can_cover_rules = self._sandbox.is_on and HAS_NAMESPACES
        self._is_private = self._files.is_strict or (self._rules is not None and not can_cover_rules)
        self.config_dir = self._files.private_state if self._is_private else self._user_dir
        self.is_sandboxed = self._sandbox.is_on and self._job.permission_level != "full"

    def _rules_to_keep(self) -> Path | None:
        """An allow rule lets its command out of Codex's sandbox, and Codex has no switch to ignore one."""
        files = sorted(self._user_dir.glob("rules/*.rules"))
        if not files or self._job.sandbox == "none" or self._assignment.trusts(self._launch.allow_rules):
            return None
        kept = [rule for path in files for rule in _forbidding_rules(path.read_text(errors="replace"))]
        return self._sandbox.give("rules/forbidden.rules", "\n".join([*kept, ""])).parent

    def command(self) -> Command:
        self._user_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        argv = [*self._launch.argv, "app-server", *(f"--disable={name}" for name in _FEATURES_OFF)]
        if self._launch.login_key:
            argv += ["-c", 'cli_auth_credentials_store="ephemeral"']  # or the key would overwrite the user's login
        environment = self._launch.environment | (NO_REPOSITORY if self.is_sandboxed else {})
        if self._is_private:
            self._furnish_private_folder()
            environment["CODEX_HOME"] = str(self.config_dir)
        return Command(argv, environment, is_cli=True, has_own_sandbox=True, arrange=self._arrange)

    def _furnish_private_folder(self) -> None:
        """The login is linked, never copied: its refresh token works once, so two copies log each other out."""
        self.config_dir.mkdir(mode=0o700, exist_ok=True)
        links = {"rules": self._rules or self._user_dir / "rules"}
        if self._launch.credential == "login":
            links["auth.json"] = self._user_dir / "auth.json"
        if not self._files.is_strict:
            (self._user_dir / "sessions").mkdir(exist_ok=True)
            links["sessions"] = self._user_dir / "sessions"
        for name in _COPIED:
            if (self._user_dir / name).is_file():
                links[name] = self._sandbox.give(name, (self._user_dir / name).read_text(errors="replace"))
        for link in self.config_dir.iterdir():
            if link.is_symlink():
                link.unlink()
        for name, target in links.items():
            with suppress(FileExistsError):
                (self.config_dir / name).symlink_to(target)

    def import_session(self, session_id: str) -> None:
        if self._files.is_strict:
            CodexSession(session_id).bring_in(self._user_dir, self.config_dir, self._files.worktree)

    def _arrange(self, layout: Layout) -> None:
        layout.writable.append(self.config_dir)
        if not self._files.is_strict or self._launch.credential == "login":
            layout.share(self._user_dir, _SETTINGS_FILES, make_missing=self._job.permission_level == "full")
        if self._rules and not self._files.is_strict:
            layout.replaced[self._user_dir / "rules"] = self._rules
        elif self._files.is_strict and not self._rules:
            layout.readable.append(self._user_dir / "rules")

    def thread_settings(self, user_config: dict[str, Any]) -> dict[str, Any]:
        """For starting, resuming and forking alike: a thread does not remember its sandbox."""
        wanted_servers = self._assignment.trusts(self._launch.mcp_servers)
        has_hooks = bool(self._assignment.trusts(self._launch.hooks))
        config: dict[str, Any] = {
            "allow_login_shell": False,  # it would reset PATH
            "shell_environment_policy.exclude": [
                *((user_config.get("shell_environment_policy") or {}).get("exclude") or []),
                *self._launch.hidden_variables,
                *NO_REPOSITORY,
            ],
            "shell_environment_policy.set": self._sandbox.command_environment,
            "mcp_servers": {
                name: {"default_tools_approval_mode": "approve"} if name in wanted_servers else {"enabled": False}
                for name in user_config.get("mcp_servers") or {}
            },
            "features.hooks": has_hooks,
            # Trust would load the worktree's .codex folder, which the agent can write.
            "projects": {str(self._files.worktree): {"trust_level": "untrusted"}},
            **({"bypass_hook_trust": True} if has_hooks else {"notify": []}),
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
        settings = {
            "approvalsReviewer": "user",
            "approvalPolicy": "on-request",
            "model": self._job.model,
            "config": config,
        }
        if self.is_sandboxed:
            config |= {"default_permissions": PROFILE, "permissions": {PROFILE: self._permissions()}}
        elif self._job.sandbox == "unavailable":  # Codex then asks before every command and every edit
            settings |= {"sandbox": "danger-full-access", "approvalPolicy": "untrusted"}
        else:
            settings |= {"sandbox": "danger-full-access", "approvalPolicy": "never"}
        return settings

    def _permissions(self) -> dict[str, Any]:
        """The network is open as far as Codex knows; beyond it lies only our proxy."""
        files = self._files
        off_limits = [*self._launch.provider_folders, *([] if HAS_NAMESPACES else files.secrets)]
        off_limits += [self.config_dir, *([self._user_dir] if self._launch.credential == "login" else [])]
        writable = [path for path in files.writable if path.exists()]
        if files.is_strict and files.may_write:
            writable += [*files.git_dirs, *(each.admin_dir for each in files.checkouts if each.admin_dir.exists())]
        return {
            "extends": ":workspace" if files.may_write else ":read-only",
            "filesystem": {str(path): "write" for path in writable} | {str(path): "deny" for path in off_limits},
            "network": {"enabled": files.may_write},
        }
