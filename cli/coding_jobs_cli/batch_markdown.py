"""Reading a batch from a Markdown list, such as a TODO.md."""

import re
from textwrap import dedent

from markdown_it import MarkdownIt
from markdown_it.token import Token

from coding_jobs.errors import BadInput
from coding_jobs_cli.output import tell

_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n)(?:.*\n)*?---\n")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")
_OPEN_BOX = re.compile(r"\A\[ ?\](\s+|\Z)")
_DONE = re.compile(
    r"(\[ ?[xX✓✔-] ?\](\s|$)|✅|(\[ ?\]\s+)?~~.*~~\s*($|[(,.:\u2013\u2014-])|\[[^]]*\]\(#[^)]*\)\s*$)"
)  # or in a table of contents
_DONE_HEADING = re.compile(r"(?i)\W*(done|completed?|finished|archived?)\W*")
_OPEN_SUB_ITEM = re.compile(r"\s+[-*+] \[ \]")
_NEAR_ITEM = re.compile(r"(?m)^(?:[-*+]\[[ xX]?\]|\[ ?\] |•|-\w)")


def _task(lines: list[str]) -> str:
    """Empty if the item is ticked or struck out."""
    first = _MARKER.sub("", lines[0], count=1)
    if _DONE.match(first) or _DONE.match(" ".join([first, *lines[1:]])):
        return ""
    return "\n".join([_OPEN_BOX.sub("", first).rstrip(), dedent("\n".join(lines[1:]))]).strip()


def _lines_under_done(tokens: list[Token], lines: list[str]) -> set[int]:
    """Up to the next heading that is not a lesser one."""
    headings = [(each.map[0], each.tag) for each in tokens if each.type == "heading_open" and each.map]
    done: set[int] = set()
    for start, tag in (each for each in headings if _DONE_HEADING.fullmatch(lines[each[0]])):
        done.update(range(start, next((at for at, other in headings if at > start and other <= tag), len(lines))))
    return done


def read_markdown(text: str, name: str) -> list[str]:
    """Each outermost item is a task, with all that is indented below it."""
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text.replace("\r\n", "\n"))
    lines = text.replace("\xa0", " ").split("\n")
    tokens = MarkdownIt().parse("\n".join(lines))
    blocks = [(token.type, token.level, token.map) for token in tokens if token.map]
    paragraphs = [span for kind, level, span in blocks if (kind, level) == ("paragraph_open", 0)]
    items = [span for kind, level, span in blocks if (kind, level) == ("list_item_open", 1)]
    for number in (number for span in (*paragraphs, *items) for number in range(*span)):
        if _NEAR_ITEM.match(lines[number]):
            raise BadInput(f"Line {number + 1} of {name} is not quite a list item; start it with a dash and a space.")
    if not items:
        has_only_lines = all(kind in ("paragraph_open", "inline") and end == at + 1 for kind, _, (at, end) in blocks)
        if not has_only_lines:
            raise BadInput(f"{name} has no list; start each task with `- `, or name it *.txt for one prompt a line.")
        return [lines[start].strip() for start, _ in paragraphs]
    done, tasks = _lines_under_done(tokens, lines), []
    for start, end in items:
        if (task := _task(lines[start:end])) and (start not in done or "[ ]" in lines[start]):
            tasks.append(task)
        elif any(map(_OPEN_SUB_ITEM.match, lines[start + 1 : end])):
            tell(f"note: The item on line {start + 1} of {name} is done, so its open sub-items start no job.")
    if tasks:
        return tasks
    raise BadInput(f"Every item in {name} is ticked or empty, so there is nothing to start; add a task.")
