"""What the user has set up for a CLI, and a job gets only if config.toml names it: hooks and MCP servers."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs.agents.claude_code import state_file
from coding_jobs.errors import CodingJobsError
from coding_jobs.json_settings import read_commented_json, read_json_settings
from coding_jobs.plan import CHAT_SERVER, Launch
from coding_jobs.text import one_line, read_user_file

_SERVER_TABLES = ("mcpServers", "mcp_servers", "mcp")
_FILES = {  # in the user's folder for the CLI, and in a checkout
    "claude-code": (["settings.json"], [".claude/settings.json", ".claude/settings.local.json", ".mcp.json"]),
    "codex": (["config.toml", "hooks.json"], [".codex/config.toml", ".codex/hooks.json"]),
    "opencode": (["opencode.json", "opencode.jsonc"], ["opencode.json", "opencode.jsonc", ".opencode/opencode.json"]),
    "gemini": (["settings.json"], [".gemini/settings.json"]),
}


def _settings(path: Path) -> dict[str, Any]:
    with suppress(CodingJobsError, OSError, ValueError):
        if path.suffix == ".toml" and path.is_file():
            return tomllib.loads(read_user_file(path) or "")
        if path.is_file():
            return read_json_settings(path) if path.name == ".claude.json" else read_commented_json(path)
    return {}


def _sources(launch: Launch, checkout: Path | None) -> Iterator[tuple[str, dict[str, Any]]]:
    users, repositorys = _FILES[launch.driver]
    if folder := launch.settings_dir:
        yield from (("user", _settings(folder / name)) for name in users)
        if launch.driver == "claude-code":
            yield "user", (state := _settings(state_file(launch.environment)))
            yield "user", state.get("projects", {}).get(str(checkout), {})
    yield from (("repo", _settings(checkout / name)) for name in repositorys if checkout)


def left_off(launch: Launch, checkout: Path | None, is_safe: bool) -> list[str]:
    found = []
    for source, settings in _sources(launch, checkout) if launch.driver in _FILES else []:
        if settings.get("hooks") and (is_safe or source not in launch.hooks):
            found.append("your hooks" if source == "user" else "the repository's hooks")
        tables = [table for name in _SERVER_TABLES if isinstance(table := settings.get(name), dict)]
        names = [name for table in tables for name in table if is_safe or name not in launch.mcp_servers]
        found += [f"the MCP server {one_line(name, 40)}" for name in names if name != CHAT_SERVER]
    return list(dict.fromkeys(found))[:20]
