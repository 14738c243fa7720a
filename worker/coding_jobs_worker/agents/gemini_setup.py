"""The settings and folders with which Gemini CLI starts, and what its transcript says about a session."""

import json
import re
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs.agents.gemini import Gemini
from coding_jobs.disk import remove_folder
from coding_jobs.errors import Refused
from coding_jobs.hosts import HostRule
from coding_jobs.json_settings import read_commented_json
from coding_jobs.models import Usage, now
from coding_jobs.text import read_user_file
from coding_jobs_worker.agent_process import MAX_MESSAGE_BYTES, Message
from coding_jobs_worker.agents.acp_setup import BY_A_RULE, AcpSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.instructions import Instructions
from coding_jobs_worker.agents.json_rpc import JsonRpc, RpcError
from coding_jobs_worker.agents.session_files.gemini import CHATS
from coding_jobs_worker.sandbox import Command

# No subagents, which it refuses to start over ACP, and no plan mode, which the model can leave by itself.
_TOOLS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["read_file", "list_directory"], ("Read",)),
    "grep_search": ("Grep",),
    "glob": ("Glob",),
    "replace": ("Edit",),
    "write_file": ("Write",),
    **dict.fromkeys(["run_shell_command", "list_background_processes", "read_background_output"], ("Bash",)),
    "activate_skill": ("Skill",),
}
_WEB_TOOLS: dict[str, tuple[str, ...]] = {"web_fetch": ("WebFetch",), "google_web_search": ("WebSearch",)}
_HARMLESS = ("google_web_search", "activate_skill", "list_background_processes", "read_background_output")
_HOSTS, _ANY_ADDRESS = Path("/etc/hosts"), "192.0.1.1"  # which the CLI has no route to
_AUTH_TYPES = {"login": "oauth-personal", "provider": "vertex-ai"}
_CARRIED_SETTINGS = ("model", "modelConfigs", "billing")
_ASK_ALWAYS = {"toolName": "*", "decision": "ask_user", "priority": 900}  # above what `tools.core` allows
_RULES_TEXTS = ("toolName", "commandPrefix", "commandRegex", "argsPattern")
_IMPORT_SIGN = re.compile(r"(?<!\S)@")
_OUTSIDE = re.compile(r'Path not in workspace: Attempted path "(.*?)" resolves outside')
_FOLDER = re.compile(r"\[in (.*?)\](?: \(| \[background\]|$)", re.DOTALL)


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {_as_toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class GeminiSetup(AcpSetup):
    title = "Gemini CLI"
    resume_method = "session/load"
    refusal_ends_turn = False
    login_prompt = b"Please visit the following URL to authorize"
    passes_commands_verbatim = False

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self._project = (self._sessions / CHATS).parent
        (self._project / "chats").mkdir(parents=True, exist_ok=True)
        self._started = now()
        self._read_up_to: dict[Path, int] = {}
        self._replies: dict[str, Usage] = {}

    def command(self) -> Command:
        login, folder = self._user_dir / Gemini.login_file, self._home / ".gemini"
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (folder / "tmp").symlink_to(self._project.parent)
        (self._project / ".project_root").write_text(str(self._files.cwd))
        self._gather(folder)
        if self._files.has_mounts:
            self._replaced[_HOSTS] = self._sandbox.give("hosts", read_user_file(_HOSTS) or "")
        (folder / "settings.json").write_text(json.dumps(self._settings()))
        # We have followed the imports that may be followed. Gemini would follow the others into its own folder.
        instructions = Instructions(self._assignment)
        text = _IMPORT_SIGN.sub(r"\\@", instructions.read([self._user_dir / "GEMINI.md"]))
        self._report(instructions=instructions.files)
        (folder / "GEMINI.md").write_text(text, errors="replace")
        variables = {
            "GEMINI_CLI_HOME": str(self._home),
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "false",  # trust would load the worktree's .gemini, which the agent can write
            "NO_BROWSER": "true",
            # It runs the first `bash` there.
            "PATH": f"{self._sandbox.commands.folder}:{self._launch.environment['PATH']}",
        }
        if self._launch.credential == "login":
            variables["GOOGLE_APPLICATION_CREDENTIALS"] = str(login)
        argv = [*self._launch.argv, "--acp", f"--policy={self._policy()}"]
        argv += [f"--model={self._job.model}"] if self._job.model else []
        return self._command(argv, variables, login)

    def _gather(self, folder: Path) -> None:
        user = self._user_dir
        extensions = sorted(user.glob("extensions/*/gemini-extension.json"))
        own = [
            self._files.user_home / ".agents/skills",
            user / "skills",
            *(each.with_name("skills") for each in extensions),
        ]
        self.skills.gather_skills([".agents/skills", ".gemini/skills", *own], folder / "skills")
        self.skills.gather_commands(
            [".gemini/commands", user / "commands", *(each.with_name("commands") for each in extensions)]
        )

    def _settings(self) -> dict[str, Any]:
        user = read_commented_json(self._user_dir / "settings.json")
        is_full = self._job.permission_level == "full"
        tools = self._tools_of_the_role(_TOOLS | (_WEB_TOOLS if self.has_web else {}))
        beyond = (
            [Path("/")]
            if is_full
            else [path for path in (*self.writable, *self.opened, *self._files.lent, *self.temp) if path.is_dir()]
        )
        top = {self._files.worktree} - {self._files.cwd}
        return {name: user[name] for name in _CARRIED_SETTINGS if name in user} | {
            "security": {"auth": {"selectedType": _AUTH_TYPES.get(self._launch.credential, "gemini-api-key")}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {
                "enableAutoUpdate": False,
                "enableAutoUpdateNotification": False,
                "maxAttempts": user.get("general", {}).get("maxAttempts", 4),  # the queue tries again, later
                "sessionRetention": {"enabled": False},
                "plan": {"enabled": False},
            },
            "advanced": {"ignoreLocalEnv": True},
            # Fetching at the vendor's would not be held to the job's hosts.
            "experimental": {"enableAgents": False, "directWebFetch": True},
            "skills": {"enabled": bool(self.skills.skills), "disabled": user.get("skills", {}).get("disabled", [])},
            "context": {"includeDirectories": list(map(str, [*beyond, *top])), "includeDirectoryTree": False},
            "tools": {
                "core": tools,
                "shell": {"inactivityTimeout": int(self._job.timeout) + 60, "enableInteractiveShell": False},
            },
        }

    def _policy(self) -> Path:
        """Every tool asks, unless a rule denies it. A file for each, since the CLI drops one that has a mistake."""
        rules = [_ASK_ALWAYS]
        for path, text in ((each.file, text) for each in self._deny_rules for text in each.rules):
            try:
                theirs = [rule for rule in tomllib.loads(text).get("rule", []) if rule.get("decision") == "deny"]
            except (tomllib.TOMLDecodeError, AttributeError, TypeError) as error:
                raise Refused(f"{path} is not a valid policy ({error}); fix it.") from None
            for rule in theirs:
                if not all(isinstance(rule.get(key, ""), str | list) for key in _RULES_TEXTS):
                    raise Refused(f"A deny rule in {path} has a value that is not text; fix it.")
            rules += [{**rule, "priority": 999} for rule in theirs]
        remove_folder(folder := self._files.given / "policies")
        for number, rule in enumerate(rules):
            self._sandbox.give(f"policies/{number}.toml", f"rule = [{_as_toml(rule)}]\n")
        return folder

    def take_up(self, session_id: str) -> bool:
        return bool(Gemini().find_transcript(self._sessions, session_id))

    def fork(self, session_id: str) -> str:
        new_id = str(uuid.uuid4())
        if transcript := Gemini().find_transcript(self._user_dir, session_id):
            copy = self._project / "chats" / transcript.name.replace(session_id[:8], new_id[:8])
            copy.write_bytes(transcript.read_bytes().replace(session_id.encode(), new_id.encode()))
        return new_id

    async def choose_model(self, rpc: JsonRpc, session_id: str) -> None:
        if self._job.effort:
            self._assignment.progress.warn("Gemini CLI has no setting for effort, so it is ignored.")

    def usage(self, session_id: str) -> Usage:
        """A reply is written again each time that it changes."""
        for path in self._project.glob(f"chats/session-*-{session_id[:8]}.jsonl"):
            with path.open("rb") as transcript:
                transcript.seek(self._read_up_to.get(path, 0))
                while (line := transcript.readline(MAX_MESSAGE_BYTES)).endswith(b"\n"):
                    self._read_up_to[path] = transcript.tell()
                    with suppress(ValueError, KeyError, TypeError):
                        self._count(json.loads(line))
        return sum(self._replies.values(), Usage())

    def _count(self, reply: Message) -> None:
        tokens = reply["tokens"]
        if reply["timestamp"] >= self._started:
            output = tokens["output"] + tokens["thoughts"]
            self._replies[reply["id"]] = Usage(input_tokens=tokens["input"], output_tokens=output)

    def keeps_unanswered(self, session_id: str, text: str) -> bool:
        return False

    def http_status(self, session_id: str, error: RpcError) -> int | None:
        return error.code if isinstance(error.code, int) and error.code > 0 else None

    def command_folder(self, call: Message) -> str | None:
        notes = [_FOLDER.match(item.get("content", {}).get("text", "")) for item in call["content"]]
        return next((note[1] for note in notes if note), None)

    def own_refusal(self, error: str) -> str | None:
        if outside := _OUTSIDE.match(error):
            return f"using {outside[1]}, which is outside the worktree"
        return BY_A_RULE if error.endswith("denied by policy.") else None

    def prepare_fetch(self, urls: list[str]) -> None:
        """It refuses a name that it cannot look up, though only the proxy connects. Its network has no DNS."""
        if _HOSTS in self._replaced:
            with self._replaced[_HOSTS].open("a") as hosts:
                hosts.writelines(f"\n{_ANY_ADDRESS} {rule.host}\n" for rule in map(HostRule.of_url, urls) if rule)

    def is_vendors_tool(self, call: Message) -> bool:
        return str(call["toolCallId"]).startswith(_HARMLESS)

    def unchecked_reads(self, call: Message) -> Iterator[Path]:
        return iter(())
