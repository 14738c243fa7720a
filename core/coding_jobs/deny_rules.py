"""Finding the deny rules in the CLIs' own settings. A client does so too, for a job that runs on another machine."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.json_settings import read_commented_json, read_json_settings
from coding_jobs.text import read_user_file


class DenyRules(NamedTuple):
    """Those of one file, without its other settings, which may be secret."""

    agent: str
    file: str
    repo: str | None  # None: they are the user's
    rules: list[str]  # Claude Code: rules; Codex: Starlark; OpenCode: its `permission` as JSON; Gemini CLI: TOML
    problem: str | None = None  # why they cannot be read


def _list_at(path: Path, settings: dict[str, Any], table: str, key: str) -> list[str]:
    inner = settings.get(table) or {}
    rules = (inner.get(key) or []) if isinstance(inner, dict) else None
    if not isinstance(rules, list) or not all(isinstance(rule, str) for rule in rules):
        raise BadInput(f"{table}.{key} in {path} is not a list of strings; fix it.")
    return rules


def _claude_codes(path: Path) -> list[str]:
    return _list_at(path, read_json_settings(path), "permissions", "deny")


def _whole(path: Path) -> list[str]:
    return [read_user_file(path) or ""]


def _opencodes(path: Path) -> list[str]:
    settings = read_commented_json(path)
    switched_off = {tool: "deny" for tool, is_on in dict(settings.get("tools") or {}).items() if is_on is False}
    build = (settings.get("agent") or {}).get("build") or {}
    return [json.dumps(each) for each in (switched_off, settings.get("permission"), build.get("permission")) if each]


def _geminis_excluded(path: Path) -> list[str]:
    """An entry is a tool, or `run_shell_command(rm -rf)`."""
    rules = []
    for entry in _list_at(path, read_commented_json(path), "tools", "exclude"):
        tool, _, prefix = entry.removesuffix(")").replace("ShellTool", "run_shell_command").partition("(")
        only = f"commandPrefix = {json.dumps(prefix)}\n" if prefix else ""
        rules.append(f'[[rule]]\ntoolName = {json.dumps(tool)}\n{only}decision = "deny"\n')
    return rules


_Readers = dict[str, Callable[[Path], list[str]]]
_GEMINIS: _Readers = {"settings.json": _geminis_excluded, "policies/*.toml": _whole}
_OF_USER: dict[str, _Readers] = {
    "claude-code": {"settings.json": _claude_codes},
    "codex": {"rules/*.rules": _whole},
    "opencode": dict.fromkeys(["config.json", "opencode.json", "opencode.jsonc"], _opencodes),
    "gemini": _GEMINIS,
}
_OF_REPOSITORY: dict[str, _Readers] = {
    "claude-code": dict.fromkeys([".claude/settings.json", ".claude/settings.local.json"], _claude_codes),
    "codex": {".codex/rules/*.rules": _whole},
    "opencode": {f"{folder}opencode.json{c}": _opencodes for folder in ("", ".opencode/") for c in ("", "c")},
    "gemini": {f".gemini/{name}": read for name, read in _GEMINIS.items()},
}


def settings_folder(agent: str, environment: Mapping[str, str]) -> Path:
    home = Path(environment.get("HOME", "/"))
    match agent:
        case "claude-code":
            return Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude")
        case "codex":
            return Path(environment.get("CODEX_HOME") or home / ".codex")
        case "opencode":
            return Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    return Path(environment.get("GEMINI_CLI_HOME") or home, ".gemini")


def _read(agent: str, folder: Path, readers: _Readers, repo: str | None) -> Iterator[DenyRules]:
    for pattern, read in readers.items():
        for path in sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]:
            try:
                if path.is_symlink() and not path.exists():
                    raise Refused(f"{path} is a link to a file that is not there; fix or remove it.")
                if path.is_file() and (rules := read(path)):
                    yield DenyRules(agent, str(path), repo, rules)
            except (CodingJobsError, OSError, TypeError, ValueError, AttributeError) as error:
                problem = str(error) if isinstance(error, CodingJobsError) else f"{path} cannot be read; fix it."
                yield DenyRules(agent, str(path), repo, [], problem)


def users_deny_rules(agent: str, folder: Path) -> list[DenyRules]:
    return list(_read(agent, folder, _OF_USER[agent], None))


def repositorys_deny_rules(agent: str, folder: Path, repo: str) -> list[DenyRules]:
    """`folder` has the files of the checkout `repo`."""
    return list(_read(agent, folder, _OF_REPOSITORY[agent], repo))


def all_deny_rules(environment: Mapping[str, str], checkouts: list[Path]) -> Iterator[DenyRules]:
    """The client may not know yet which agent the job gets."""
    for agent in _OF_USER:
        yield from users_deny_rules(agent, settings_folder(agent, environment))
        for checkout in checkouts:
            yield from repositorys_deny_rules(agent, checkout, str(checkout))


def require_readable(found: list[DenyRules]) -> None:
    for problem in filter(None, (each.problem for each in found)):
        raise Refused(f"The job would run without your deny rules: {problem}")
