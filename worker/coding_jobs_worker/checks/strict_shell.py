"""Running a check or setup so that any part that fails, fails the whole."""

from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# A bare `wait` would succeed whatever it has waited for. What a signal has ended, the script has stopped itself.
_PREAMBLE = (
    "set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || true; _started=(); "
    'wait() { if (($#)); then builtin wait "$@"; else local id code; for id in ${_started[@]+"${_started[@]}"}; do '
    'builtin wait "$id" 2>/dev/null || { code=$?; ((code > 128)) || return $code; }; done; _started=(); fi; }; '
)
_HOLD_STATEMENTS = {
    *("program", "compound_statement", "subshell", "do_group", "case_item"),
    *("if_statement", "elif_clause", "else_clause"),
}
# `set -e` passes over a failure in `a && b` and in `! a`. The parser puts those inside the other two kinds as well.
_PASSED_OVER = {"list", "negated_command", "redirected_statement", "pipeline"}


def _insertions(node: Node) -> Iterator[tuple[int, bytes]]:
    for child in node.children:
        is_wrapped = node.type in _HOLD_STATEMENTS and child.type in _PASSED_OVER
        if is_wrapped:
            yield child.start_byte, b"{ "
        yield from _insertions(child)
        if is_wrapped:
            yield child.end_byte, (b"\n" if b"\n" in (child.text or b"") else b"; ") + b"(exit $?); }"
        elif child.type == "&" and node.type in _HOLD_STATEMENTS:
            yield child.end_byte, b" _started+=($!);"


def strict_script(command: str) -> str:
    """For bash."""
    source = command.replace("\r\n", "\n").encode(errors="surrogateescape")
    tree = Parser(Language(tree_sitter_bash.language())).parse(source)
    parts, done = [], 0
    for position, text in [] if tree.root_node.has_error else _insertions(tree.root_node):
        parts += [source[done:position], text]
        done = position
    return _PREAMBLE + b"".join([*parts, source[done:]]).decode(errors="surrogateescape")
