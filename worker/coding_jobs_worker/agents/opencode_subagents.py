"""OpenCode's subagents. Their requests never reach us, so they get only the shell, which needs none in a sandbox."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from coding_jobs.errors import CodingJobsError
from coding_jobs.roles.catalog import FRONT_MATTER, Role
from coding_jobs.text import read_user_file

_SHELL_ONLY = "Your one tool is the shell: use it to read, search and edit files too."


def subagents(roles: Iterable[Role], files: Mapping[str, Path], shell_rules: dict[str, str]) -> dict[str, Any]:
    """For its settings. One that is limited in its edits or commands is left out, since a shell gets round that."""
    unlimited = (role for role in roles if role.permission_level != "safe" and role.allows("Bash"))
    found = {role.name: (role.description, role.prompt) for role in unlimited} | dict(_declared(files))
    permission = {"*": "deny", "external_directory": "allow", "doom_loop": "allow", "bash": shell_rules}
    return {
        name: {
            "mode": "subagent",
            "description": about,
            "prompt": f"{prompt}\n\n{_SHELL_ONLY}",
            "permission": permission,
        }
        for name, (about, prompt) in found.items()
        if name != "build"
    }


def _declared(files: Mapping[str, Path]) -> Iterator[tuple[str, tuple[str, str]]]:
    for name, path in files.items():
        with suppress(CodingJobsError, OSError, yaml.YAMLError, AttributeError):
            if match := FRONT_MATTER.fullmatch(read_user_file(path) or ""):
                fields = yaml.safe_load(match[1])
                limits = [*(fields.get("tools") or {}).values(), *(fields.get("permission") or {}).values()]
                is_offered = fields.get("mode") != "primary" and not fields.get("disable")
                if is_offered and all(limit in (True, "allow") for limit in limits):
                    yield name.replace(":", "/"), (str(fields.get("description", name)), match[2].strip())
