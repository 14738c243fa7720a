"""Source code as lines of coloured pieces."""

import time
from functools import lru_cache
from typing import Any

lazy from pygments.lexer import Lexer
lazy from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
lazy from pygments.util import ClassNotFound

Node = str | list[Any]  # text, or [tag, attributes, *children]

# Some lexers take far more than linear time, and an agent chooses the text. Past these limits it gets no colour.
_LONGEST_LINE, _MOST_SECONDS = 500, 0.3
_COLOURS = {
    "Token.Keyword": "keyword",
    "Token.Operator.Word": "keyword",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Comment": "comment",
    **{f"Token.Name.{kind}": "name" for kind in ("Function", "Class", "Decorator", "Tag", "Builtin")},
    **{f"Token.Generic.{kind}": "name" for kind in ("Heading", "Subheading")},
}


@lru_cache(256)
def _lexer(file_name: str, language: str) -> Lexer | None:
    try:
        if language:
            return get_lexer_by_name(language, stripnl=False)
        return get_lexer_for_filename(file_name, stripnl=False) if file_name else None
    except ClassNotFound:
        return None


@lru_cache(256)
def _colour(token_type: object) -> str | None:
    return next((colour for start, colour in _COLOURS.items() if str(token_type).startswith(start)), None)


def highlighted(code: str, file_name: str = "", language: str = "") -> list[list[Node]]:
    plain = code.split("\n")
    if not (lexer := _lexer(file_name, language)) or max(map(len, plain)) > _LONGEST_LINE:
        return [[line] for line in plain]
    lines: list[list[Node]] = [[]]
    give_up = time.thread_time() + _MOST_SECONDS
    for token_type, text in lexer.get_tokens(code + "\n"):
        if time.thread_time() > give_up:
            break
        colour = _colour(token_type)
        for position, piece in enumerate(text.split("\n")):
            if position:
                lines.append([])
            if piece and colour:
                lines[-1].append(["span", {"class": f"syntax-{colour}"}, piece])
            elif lines[-1] and isinstance(lines[-1][-1], str):
                lines[-1][-1] += piece
            else:
                lines[-1].append(piece)
    # A reviewer must see the text itself, so a line that a lexer has altered goes without colour.
    lines += [[]] * len(plain)
    return [line if _text(line) == text else [text] for line, text in zip(lines, plain, strict=False)]


def _text(line: list[Node]) -> str:
    return "".join(piece if isinstance(piece, str) else piece[2] for piece in line)
