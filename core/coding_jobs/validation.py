"""Field types that several models share, and validation errors as one sentence."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from coding_jobs.durations import parse_duration
from coding_jobs.errors import BadInput

_NOT_NAMES = ("body", "query", "path", "header", "[key]")
# Pydantic's own words for these are a programmer's.
_EXPECTED = {
    "int": "a whole number in plain digits, such as 20000",
    "float": "a number in plain digits, such as 1.5",
    "bool": "true or false",
    "list": 'a list, such as ["a", "b"]',
    "string": "text",
    "dict": "a set of names with values",
    "model": "a set of names with values",
}


class Strict(BaseModel):
    """Input from a user: a misspelt name is an error, never ignored."""

    model_config = ConfigDict(extra="forbid")


def _seconds(value: object) -> object:
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except BadInput as error:
        raise ValueError(error) from None


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def role_name(text: str) -> str:
    """A role that is called `Code Reviewer` is `code-reviewer`."""
    return "-".join(text.lower().split())


def _plain_spaces(command: str) -> str:
    if "\xa0" in command:
        raise ValueError("it has a no-break space, which a shell takes for a letter (type a plain one)")
    return command


AnyCase = BeforeValidator(_lower)
Duration = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False, strict=True),
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
ShellCommand = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$"), AfterValidator(_plain_spaces)]
Word = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\s\x00-\x1f]+$")]
RoleName = Annotated[Word, BeforeValidator(lambda value: role_name(value) if isinstance(value, str) else value)]


def depth_of(value: object) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, list | dict)]:
        depth += 1
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word.lower(), list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def explain(error: Mapping[str, Any], known: Iterable[str] = ()) -> str:
    """A pydantic error as a clause. It never repeats the value, which may be a secret."""
    path = [part for part in error["loc"] if isinstance(part, str) and part not in _NOT_NAMES]
    name = ".".join(path) or "the request"
    if error["type"] == "extra_forbidden":
        return f"{name} is not a known setting{did_you_mean(path[-1], known)}"
    if error["type"] == "string_unicode":
        return f"{name} is not UTF-8 text"
    if error["type"] == "string_pattern_mismatch":
        return f"{name} has a character that it cannot have, such as a space or a control character"
    if error["type"] == "missing":
        return f"{name} is missing"
    if error["type"] == "string_too_short":
        return f"{name} is empty" if error["ctx"]["min_length"] == 1 else f"{name} is too short"
    kind, _, fault = error["type"].partition("_")
    if kind in _EXPECTED and fault in ("type", "parsing", "from_float", "attributes_type"):
        return f"{name} must be {_EXPECTED[kind]}"
    if (message := str(error["msg"])).startswith("Input should be "):
        return f"{name} must be {message.removeprefix('Input should be ')}"
    message = message.removeprefix("Value error, ").rstrip(".")
    return f"{name}: {message[0].lower()}{message[1:]}"
