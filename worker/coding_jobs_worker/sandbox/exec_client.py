"""The scripts that stand in for a program in the CLI's sandbox, and have the exec server run the real one.

They use bash's own connections, since a client in Python would take half as long to start as a model's whole turn.
"""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from coding_jobs_worker.sandbox.exec_server import GOES_ON, PROVED, STARTED

PROOF = "coding-jobs proof"  # as the last argument
MORE_VARIABLES = "CODING_JOBS_PASS_ON"  # names further variables that the command is to get
# What the CLIs add for their commands. All else in a command's environment is the job's.
_PASSED_ON = (
    "CLAUDECODE CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_EXECPATH GEMINI_CLI OPENCODE AGENT GIT_EDITOR PAGER GIT_PAGER"
)
_SHELLS = ("bash", "zsh", "fish", "ksh")
# `sh` is how a CLI runs its own helpers, and its launcher may be a script. Neither is a command of the agent's.
_OWN_SCRIPTS = """[[ ${{0##*/}} == sh ]] && exec -a sh {shell} "$@"
for script; do [[ $script == -* && $script != *c* ]] || break; done
[[ $script == /* && -f $script && $script != {worktree}/* {is_read_only} ]] && exec {shell} "$@"
"""
# OpenCode does not ask before a command that names no program, such as `> file`.
_TAKE_PERMIT = """[[ $kind == {proved} ]] || for permit in {folder}/* ''; do
  [ "$permit" ] || {{ echo 'This command needs approval, which was not asked for.' >&2; exit 126; }}
  case "$({cat} "$permit" 2>/dev/null; echo .)" in . | "$2.") rm "$permit" 2>/dev/null && break; esac
done
"""
# A command that is over at once, with little output, costs no process but this one.
_SEND = r"""variables=()
for name in {passed_on} ${more}; do [[ ${{!name+set}} ]] && variables+=("$name=${{!name}}"); done
streams=out
[[ /dev/fd/1 -ef /dev/fd/2 ]] || streams+=" err"
[[ /dev/fd/0 -ef /dev/null ]] || streams+=" in"
server=/dev/tcp/127.0.0.1/{port} me=$$.$RANDOM
say() {{ printf '%s\0' {password} $me "$@"; }}
exec 4<>$server && say out >&4 || exit 126
[[ $streams == *err* ]] && exec 5<>$server && say err >&5
[[ $streams == *in ]] && exec 6<>$server && say in >&6
exec 3<>$server
say run $kind "$PWD" "$streams" ${{#variables[@]}} "${{variables[@]}}" $(($# + 1)) {program} "$@" >&3
feed() {{ [[ $streams == *in && ! $input ]] && {{ {cat} <&0 >&6 2>/dev/null 3<&- & input=$!; exec 6<&-; }}; }}
copy() {{ while IFS= read -r -d '' part; do printf '%s\0' "$part"; done; printf %s "$part"; }}
read -t 0 && feed
if read -r code <&3 && [[ $code == {goes_on} ]]; then
  feed
  [[ $streams == *err* ]] && {{ {cat} <&5 >&2 3<&- & errors=$!; }}
  {cat} <&4 3<&-
  [[ $errors ]] && wait $errors
  read -r code <&3
else
  LC_ALL=C
  copy <&4
  [[ $streams == *err* ]] && copy <&5 >&2
fi
[[ $input ]] && kill $input 2>/dev/null
exit ${{code:-126}}
"""


class Client(NamedTuple):
    port: int
    password: str
    bash: str  # where the real one is, for the client
    cat: str
    worktree: Path
    has_mounts: bool
    permits: Path | None  # with it, a shell runs only a command that a file in this folder names

    def for_shell(self, program: str, real: str) -> str:
        """`real` is where that shell is in the CLI's sandbox."""
        words = {"shell": shlex.quote(real), "worktree": shlex.quote(str(self.worktree))}
        own = _OWN_SCRIPTS.format(**words, is_read_only="&& ! -w $script" * self.has_mounts)
        kind = f"kind={STARTED.decode()}; [[ $# == 3 && $2 == : && $3 == '{PROOF}' ]] && kind={PROVED.decode()}\n"
        folder = shlex.quote(str(self.permits))
        permit = _TAKE_PERMIT.format(folder=folder, cat=shlex.quote(self.cat), proved=PROVED.decode())
        return self._script(own + kind + permit * bool(self.permits), program)

    def for_program(self, program: str, in_worktree: bool = False) -> str:
        """What the CLI runs for its own ends is not counted among the agent's commands."""
        return self._script("kind=-\n" + f"cd {shlex.quote(str(self.worktree))}\n" * in_worktree, program)

    def _script(self, start: str, program: str) -> str:
        words = {"port": self.port, "password": self.password, "passed_on": _PASSED_ON, "more": MORE_VARIABLES}
        send = _SEND.format(**words, goes_on=GOES_ON.decode(), cat=shlex.quote(self.cat), program=shlex.quote(program))
        return f"#!{self.bash} -p\nunset errors input script\n{start}{send}"


def real_shells(search_path: str, others: Iterable[str]) -> list[str]:
    """Each that a CLI could fall back on."""
    folders = [*search_path.split(os.pathsep), "/bin", "/usr/bin", "/usr/local/bin"]
    named = [f"{folder}/{name}" for folder in folders for name in _SHELLS]
    named += [path for path in others if os.path.basename(path) in _SHELLS]
    return list(dict.fromkeys(os.path.realpath(path) for path in named if os.path.isfile(path)))
