"""Running a check or setup so that any part that fails, fails the whole."""

import subprocess
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# bash's `wait` tells only of the last that it has waited for. HUP, INT and TERM are how a script stops its own servers.
_PREAMBLE = (
    'set -eo pipefail; shopt -s inherit_errexit 2>/dev/null || true; _started=" "; '
    'wait() { local id code; if [[ ${1-} == -* ]]; then builtin wait "$@"; return; fi; '
    'for id; do _started=${_started/ $BASH_SUBSHELL:$id / }; builtin wait "$id" || return; done; (($#)) && return 0; '
    'local IFS=" "; for id in $_started; do [[ $id == $BASH_SUBSHELL:* ]] || continue; _started=${_started/ $id / }; '
    'builtin wait "${id#*:}" 2>/dev/null || '
    "{ code=$?; [[ ' 129 130 143 ' == *\" $code \"* ]] || return $code; }; done; }; "
)
_NAME_THE_LINE = """trap 'echo "(That was line $LINENO, with exit code $?.)" >&2' ERR; """
_HOLD_STATEMENTS = {
    *("program", "compound_statement", "subshell", "do_group", "case_item"),
    *("if_statement", "elif_clause", "else_clause"),
}
_NOT_ENTERED = {"heredoc_body", "expansion"}  # the parser takes their arithmetic for commands
_SAME_STATUS = b"(exit $?)"
_Insertion = tuple[int, bytes]


def _first_parts(statement: Node) -> Iterator[Node]:
    """The parser puts `a && b` inside a redirection or a pipeline that follows it."""
    yield statement
    if statement.type in ("list", "redirected_statement", "pipeline"):
        yield from _first_parts(statement.children[0])


def _is_passed_over(statement: Node) -> bool:
    """`set -e` ignores a failure in `a && b` and in `! a`."""
    kinds = (child.type for part in _first_parts(statement) for child in (part, *part.children))
    return not {"list", "negated_command", "heredoc_redirect"}.isdisjoint(kinds)


def _before_each_and(statement: Node) -> Iterator[_Insertion]:
    """Left of `&&`, `set -e` is off even inside loops and functions. So that side becomes a statement by itself."""
    for part in _first_parts(statement):
        kinds = [child.type for child in part.children]
        if "||" in kinds or "heredoc_redirect" in kinds or b"PIPESTATUS" in (part.text or b""):
            return
        if part.type == "list":
            yield part.children[kinds.index("&&")].start_byte, b"; " + _SAME_STATUS + b" "


def _insertions(node: Node) -> Iterator[_Insertion]:
    for child in node.children if node.type not in _NOT_ENTERED else []:
        is_statement = child.type in ("list", "negated_command", "redirected_statement", "pipeline")
        is_wrapped = node.type in _HOLD_STATEMENTS and is_statement and _is_passed_over(child)
        if is_wrapped:
            yield child.start_byte, b"{ "
            yield from _before_each_and(child)
        yield from _insertions(child)
        if is_wrapped:
            yield child.end_byte, (b"\n" if b"<<" in (child.text or b"") else b"; ") + _SAME_STATUS + b"; }"
        elif child.type == "&" and node.type in _HOLD_STATEMENTS:
            yield child.end_byte, b' _started+="$BASH_SUBSHELL:$! ";'


def _rewritten(source: bytes) -> bytes:
    tree = Parser(Language(tree_sitter_bash.language())).parse(source)
    if tree.root_node.has_error:
        return source + _SAME_STATUS + b"\n" if b"&&" in source or b"! " in source else source
    parts, done = [], 0
    for position, text in sorted(_insertions(tree.root_node), key=lambda each: each[0]):
        parts += [source[done:position], text]
        done = position
    return b"".join([*parts, source[done:]])


def _whole_commands(source: bytes, bash: str) -> Iterator[bytes]:
    """By bash's own parser. Ours lacks some forms, and can take several lines for one command."""
    *lines, last = source.split(b"\n")
    pending = b""
    for line in lines:
        pending += line + b"\n"
        parsed = subprocess.run([bash, "-n"], input=pending, capture_output=True, env={})
        if not (parsed.returncode or parsed.stderr or line.endswith(b"\\")):
            yield pending
            pending = b""
    yield pending + last + b"\n"


def strict_script(command: str, bash: str) -> str:
    source = command.replace("\r\n", "\n").encode(errors="surrogateescape")
    script = b"".join(map(_rewritten, _whole_commands(source, bash)))
    return _PREAMBLE + _NAME_THE_LINE * ("\n" in command.strip()) + script.decode(errors="surrogateescape")
