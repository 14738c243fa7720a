"""Reading, shortening and showing text that users and agents wrote."""

import re
from pathlib import Path

from coding_jobs.errors import BadInput

MAX_PROMPT_BYTES = 2_000_000
PROMPT_TOO_LONG = "The prompt is over the limit of 2 MB; put the material in a file and name that file in the prompt."

_COLOUR_OR_CURSOR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# C0 and C1 controls, the marks that reorder text, and surrogates, which cannot be printed at all.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_SLIPS = {
    "```": "remove the ``` lines",
    "\xa0": "replace its no-break spaces with plain ones",
    "\u201c": "replace its curly quotes with straight ones",
}


def printable(text: str) -> str:
    """The text with nothing left in it that a terminal would act on."""
    text = _COLOUR_OR_CURSOR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text.lstrip()[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1].rstrip() + "…"


def shorten(text: str, limit: int) -> str:
    """Keep both ends: the start says what it is, the end how it went."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def line_of_yaml_error(error: Exception, text: str) -> int:
    """A colon that is missing, or has no plain space after it, is noticed only on a later line."""
    if ":\xa0" in text:
        return text.partition(":\xa0")[0].count("\n") + 1
    mark = "context_mark" if "expected ':'" in str(getattr(error, "problem", "")) else "problem_mark"
    return int(getattr(getattr(error, mark, None), "line", 0)) + 1


def fix_for_line(text: str, number: int, otherwise: str) -> str:
    """What to do about a line that does not parse. Pasted text has faults that are hard to see."""
    line = "".join(text.split("\n")[number - 1 : number])
    return next((fix for slip, fix in _SLIPS.items() if slip in line), otherwise)


def read_user_file(path: Path) -> str | None:
    """A text file that a person saved, or None if there is none."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError, NotADirectoryError:
        return None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except ValueError:
        raise BadInput(f"{str(path)!r} cannot be the name of a file; check the path.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path} ({error.strerror}); check the path and its permissions.") from None


def as_written(text: str) -> str:
    """Unlike in a log, an escape or a lone return here is something that the reader must get to see."""
    return printable(text.replace("\r\n", "\n").replace("\r", "\u240d").replace("\x1b", "\u241b"))
