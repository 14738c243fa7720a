"""Running a check or setup so that any part that fails, fails the whole."""

import subprocess
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# bash's `wait` tells only of the last that it has waited for. HUP, INT and TERM are how a script stops its own servers.
_PREAMBLE = (
    "set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || true; _started=(); "
    'wait() { local id code; if [[ ${1-} == -* ]]; then builtin wait "$@"; return; fi; '
    'for id; do builtin wait "$id" || return; done; (($#)) && return 0; '
    'for id in ${_started[@]+"${_started[@]}"}; do builtin wait "$id" 2>/dev/null || '
    "{ code=$?; [[ ' 129 130 143 ' == *\" $code \"* ]] || return $code; }; done; _started=(); }; "
)
_NAME_THE_LINE = """trap 'echo "(That was line $LINENO, with exit code $?.)" >&2' ERR; """
_HOLD_STATEMENTS = {
    *("program", "compound_statement", "subshell", "do_group", "case_item"),
    *("if_statement", "elif_clause", "else_clause"),
}
# `set -e` passes over a failure in `a && b` and in `! a`. The parser puts those inside the other two kinds as well.
_PASSED_OVER = {"list", "negated_command", "redirected_statement", "pipeline"}
_SAME_STATUS = b"(exit $?)"
_Insertion = tuple[int, bytes]


def _before_each_and(statement: Node) -> Iterator[_Insertion]:
    """Left of `&&`, `set -e` is off even inside loops and functions. So that side becomes a statement by itself."""
    node = statement
    while node.type in _PASSED_OVER - {"negated_command"}:
        kinds = [child.type for child in node.children]
        if "||" in kinds or "heredoc_redirect" in kinds:
            return
        if "&&" in kinds:
            yield node.children[kinds.index("&&")].start_byte, b"; " + _SAME_STATUS + b" "
        node = node.children[0]


def _insertions(node: Node) -> Iterator[_Insertion]:
    for child in node.children:
        is_wrapped = node.type in _HOLD_STATEMENTS and child.type in _PASSED_OVER
        if is_wrapped:
            yield child.start_byte, b"{ "
            yield from _before_each_and(child)
        yield from _insertions(child)
        if is_wrapped:
            yield child.end_byte, (b"\n" if b"<<" in (child.text or b"") else b"; ") + _SAME_STATUS + b"; }"
        elif child.type == "&" and node.type in _HOLD_STATEMENTS:
            yield child.end_byte, b" _started+=($!);"


def _rewritten(source: bytes) -> bytes | None:
    """None if the parser does not understand it."""
    tree = Parser(Language(tree_sitter_bash.language())).parse(source)
    parts, done = [], 0
    for position, text in sorted(_insertions(tree.root_node), key=lambda each: each[0]):
        parts += [source[done:position], text]
        done = position
    return None if tree.root_node.has_error else b"".join([*parts, source[done:]])


def _whole_commands(source: bytes, bash: str) -> Iterator[bytes]:
    """By bash's own parser, which knows forms that ours does not, but takes a process for each line."""
    pending = b""
    for line in source.split(b"\n"):
        pending += line + b"\n"
        parsed = subprocess.run([bash, "-n"], input=pending, capture_output=True, env={})
        if not (parsed.returncode or parsed.stderr or line.endswith(b"\\")):
            yield pending
            pending = b""
    yield pending


def strict_script(command: str, bash: str) -> str:
    source = command.replace("\r\n", "\n").encode(errors="surrogateescape")
    script = _rewritten(source) or b"".join(
        _rewritten(each) or each + _SAME_STATUS + b"\n" for each in _whole_commands(source, bash)
    )
    return _PREAMBLE + _NAME_THE_LINE * ("\n" in command.strip()) + script.decode(errors="surrogateescape")
