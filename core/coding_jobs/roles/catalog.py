"""Roles: named prompts with their tools, as Markdown files with YAML front matter."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ValidationError
lazy import yaml

from coding_jobs.errors import BadInput
from coding_jobs.roles.files import UNREADABLE, read_role_files
from coding_jobs.spec import PermissionLevel
from coding_jobs.text import fix_for_line, line_of_yaml_error
from coding_jobs.validation import AnyCase, RoleName, Word, did_you_mean, explain, role_name

Origin = Literal["repository", "user", "built-in"]
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?(.*)", re.DOTALL | re.MULTILINE)
_FORMER_NAMES = {"Agent": ["task"], "Edit": ["multiedit"], "Skill": ["slashcommand"]}
_KEYS = ("name", "description", "tools", "model", "effort", "agent", "permission_level", "color")


def _tool_names(value: object) -> object:
    """`Read, Bash(git diff:*)` or a list."""
    return re.findall(r"[^\s,(]+(?:\([^)]*\))?", re.sub(r"\s+\(", "(", value)) if isinstance(value, str) else value


class Role(BaseModel):
    name: RoleName
    description: str
    prompt: str
    tools: Annotated[list[str] | None, BeforeValidator(_tool_names)] = None  # None: all
    disallowed_tools: Annotated[list[str], BeforeValidator(_tool_names)] = []
    model: Word | None = None
    effort: Annotated[Word, AnyCase] | None = None
    agent: Annotated[Word, AnyCase] | None = None
    permission_level: Annotated[PermissionLevel, AnyCase] | None = None
    color: Annotated[str, BeforeValidator(str)] | None = None  # YAML reads 336699 as a number
    origin: Origin
    path: str

    def allows(self, tool: str) -> bool:
        """A tool that is allowed only for some arguments, as in `Bash(git diff:*)`, is not allowed as a whole."""
        names = {tool.lower(), *_FORMER_NAMES.get(tool, ())}
        listed = self.tools is None or "*" in self.tools or not names.isdisjoint(map(str.lower, self.tools))
        return listed and names.isdisjoint(name.lower().partition("(")[0] for name in self.disallowed_tools)


class BrokenRole(NamedTuple):
    path: str
    problem: str
    name: str | None  # of the role that it would be, unless an earlier file has that name


class Roles(NamedTuple):
    usable: dict[str, Role]
    broken: list[BrokenRole]

    def get(self, name: str) -> Role:
        """A broken file of that name is an error even if a later one has the name, which may allow more."""
        role = self.usable.get(name)
        for path, problem, broken_name in self.broken:
            if broken_name == name:
                raise BadInput(f"The role file {path} is broken: {problem}; fix it.")
        if not role:
            raise BadInput(
                f"There is no role {name!r}{did_you_mean(name, self.usable)}; `coding-jobs roles` lists them."
            )
        return role


def _front_matter(text: str, is_claudes: bool) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        if not is_claudes:
            line = line_of_yaml_error(error, text)
            fix = fix_for_line(text, line, "put quotes around a value with a colon in it")
            raise ValueError(f"line {line + 1} is not valid YAML ({fix})") from None
        # Claude Code takes a description with a bare colon in it, so such files are common.
        fields = {}
        for key, value in re.findall(r"^([\w-]+):(.*(?:\n(?![\w-]+:).*)*)", text, re.MULTILINE):
            fields[key] = value.strip()
            with suppress(yaml.YAMLError):
                fields[key] = fields[key] if key == "description" else yaml.safe_load(value)
    if not isinstance(fields, dict):
        raise ValueError("its front matter is not a list of `key: value` lines")
    return {str(key).lower().replace("-", "_"): value for key, value in fields.items() if value is not None}


def parse_role(path: str, text: str, origin: Origin) -> Role:
    if text.startswith(UNREADABLE):
        raise ValueError(text.removeprefix(UNREADABLE))
    if "\ufffd" in text[:4] or "\0" in text:
        raise ValueError("it is not UTF-8 text")
    if not (match := FRONT_MATTER.fullmatch(text)):
        raise ValueError("it does not start with front matter between two lines of ---")
    is_claudes = "/.claude/agents/" in path or "agents" in Path(path).parent.parts[-2:]
    fields = _front_matter(match[1], is_claudes)
    if unknown := [key for key in fields if key not in _KEYS and not is_claudes]:
        raise ValueError(f"{unknown[0]} is not a known key{did_you_mean(unknown[0], _KEYS)}")
    values = {"name": Path(path).stem, **{key: fields[key] for key in _KEYS if key in fields}}
    if fields.get("permissionmode") == "plan":
        values["permission_level"] = "safe"
    if str(values.get("model")).lower() == "inherit":
        del values["model"]
    values |= {"disallowed_tools": fields.get("disallowedtools", []), "origin": origin, "path": path}
    try:
        return Role(**values, prompt=match[2].strip())
    except ValidationError as error:
        raise ValueError(explain(error.errors()[0])) from None


def load_roles(repository_files: Mapping[str, str], user_files: Mapping[str, str]) -> Roles:
    """Of two roles with one name, the repository's wins over the user's, and that over the built-in one."""

    def files() -> Iterator[tuple[Origin, Mapping[str, str]]]:
        yield "repository", repository_files
        yield "user", user_files
        yield "built-in", read_role_files(Path(__file__).parent / "built_in")

    roles = Roles({}, [])
    for origin, texts in files():
        for path, text in texts.items():
            try:
                role = parse_role(path, text, origin)
                roles.usable.setdefault(role.name, role)
            except ValueError as error:
                declared = re.search(r"""^name:[ \t"']*([\w. -]+)""", text, re.MULTILINE | re.IGNORECASE)
                name = role_name(declared[1] if declared else Path(path).stem)
                roles.broken.append(BrokenRole(path, str(error), None if name in roles.usable else name))
    return roles
