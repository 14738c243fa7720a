"""A prompt whose first word names one of the user's commands or skills."""

import re
import shlex
import tomllib
from pathlib import Path

from coding_jobs.errors import Refused
from coding_jobs.text import read_user_file
from coding_jobs_worker.agents.skills import SKILL, Skills

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n.*?^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"""^name:[ \t"']*([\w:-]+)""", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\{\{args\}\}|\$([1-9])\b")
_INLINE_COMMAND = re.compile(r"!`[^`]+`|!\{.+\}")


def named_by(prompt: str, known: Skills) -> str | None:
    """The command or skill that its first word names."""
    if not (word := re.match(r"\s*/([\w:./-]+)(?=\s|$)", prompt)):
        return None
    for name in (word[1], word[1].replace("/", ":"), word[1].removeprefix("prompts:")):
        if name in {*known.skills, *known.commands, *known.expandable}:
            return name
    declared = {name[1]: key for key, at in known.skills.items() if (name := _NAME.search(_text(at / SKILL)))}
    return declared.get(word[1])


def expanded(prompt: str, known: Skills) -> str:
    """For a CLI that does so only at its terminal."""
    if not (name := named_by(prompt, known)):
        return prompt
    arguments = "".join(prompt.split(maxsplit=1)[1:]).strip()
    if name not in known.commands:
        text = _FRONT_MATTER.sub("", _text(known.skills[name] / SKILL))
        body = f"Follow the skill {name}, whose files are in {known.skills[name]}:\n\n{text.strip()}"
    elif (file := known.commands[name]).suffix == ".toml":
        try:
            body = str(tomllib.loads(_text(file))["prompt"])
        except tomllib.TOMLDecodeError, KeyError:
            raise Refused(f"The command in {file} has no prompt, or is not valid TOML; fix it.") from None
    else:
        body = _FRONT_MATTER.sub("", _text(file))
    return _filled(body.strip(), arguments)


def _text(path: Path) -> str:
    return read_user_file(path) or ""


def _filled(body: str, arguments: str) -> str:
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()
    text = _PLACEHOLDER.sub(lambda found: "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments, body)
    text += f"\n\n{arguments}" if arguments and not re.search(r"\$ARGUMENTS|\{\{args\}\}|\$1\b", body) else ""
    if _INLINE_COMMAND.search(body):
        text += "\n\nFirst run each command that is marked with ! above, and read its output as standing in its place."
    return text
