"""Getting a prompt as the user typed or saved it."""

import io
import sys
from pathlib import Path
from typing import Any, BinaryIO

import typer
from typer.core import TyperCommand

from coding_jobs.errors import BadInput
from coding_jobs.text import MAX_PROMPT_BYTES, PROMPT_TOO_LONG


def _is_prose(word: str) -> bool:
    return word.startswith("-") and any(character.isspace() for character in word.partition("=")[0])


class PromptCommand(TyperCommand):
    """Takes "- fix this" or "--verbose is broken" for the prompt that it is: no option's name has a space in it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {name for param in self.params if not getattr(param, "is_flag", True) for name in param.opts}
        options: list[str] = []
        arguments: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                arguments += words
            elif word in takes_value:
                if (value := next(words, None)) is None:
                    raise BadInput(f"{word} needs a value; see `{ctx.command_path} --help`.")
                options += [word, value]
            elif word.startswith("-") and word != "-" and not _is_prose(word):
                options.append(word)
            else:
                arguments.append(word)
        ctx.allow_extra_args = True
        if extra := super().parse_args(ctx, [*options, "--", *arguments]):
            raise BadInput(f"{extra[0][:40]!r} is one argument too many; put quotes around the whole prompt.")
        return []


def read_prompt(argument: str | None, file: Path | None) -> str | None:
    if file and argument is not None:
        raise BadInput("There is both a prompt and --file; give only one of them.")
    if argument == "-" or file == Path("-"):
        return _read(sys.stdin.buffer, "The prompt on standard input")
    if not file:
        return argument
    try:
        with file.open("rb") as opened:
            return _read(opened, str(file))
    except OSError as error:
        raise BadInput(f"Cannot read {file} ({error.strerror}); check the path given to --file.") from None


def _decode(source: BinaryIO, name: str, most: int = -1) -> str:
    reader = io.TextIOWrapper(source, encoding="utf-8-sig")
    try:
        return reader.read(most)
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text; save it as UTF-8.") from None
    finally:
        reader.detach()  # or it would close standard input


def _read(source: BinaryIO, name: str) -> str:
    prompt = _decode(source, name, MAX_PROMPT_BYTES + 1)
    if len(prompt) > MAX_PROMPT_BYTES:
        raise BadInput(PROMPT_TOO_LONG)
    return prompt


def read_standard_input() -> str:
    return _decode(sys.stdin.buffer, "Standard input")


def read_secret(what: str) -> str:
    """Never as an argument, which `ps` and the shell's history would show."""
    return str(typer.prompt(what, hide_input=True, err=True) if sys.stdin.isatty() else read_standard_input()).strip()
