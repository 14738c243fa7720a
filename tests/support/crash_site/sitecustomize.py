"""Numbers each step that a process takes on disk, and makes one of them go wrong.

Python loads this file by itself where PYTHONPATH names its folder. It acts while CRASH_POINTS/order exists.
"""

import errno
import json
import os
import signal
import subprocess
import sys
import threading

FOLDER = os.environ.get("CRASH_POINTS", "/nonexistent")
_MAKING = {"open", "os.mkdir", "os.rename", "os.symlink", "os.link", "os.truncate"}
_DELETING = {"os.remove", "os.rmdir"}
_READING_GIT = {
    *("rev-parse", "rev-list", "log", "cat-file", "ls-tree", "ls-files", "status", "config", "diff-tree", "diff-index"),
    *("merge-base", "symbolic-ref", "for-each-ref", "show-ref", "check-ignore"),
}
_ONLY_ADDING_OBJECTS = {"commit-tree", "write-tree", "merge-tree"}
_FULL = 'echo "fatal: write error: No space left on device" >&2; exit 128'
# Git dies without tidying up at the signal for a file that is too large. If that is ignored, its write fails.
_WRAPPERS = {
    "git fails": _FULL,
    "disk fills under git": 'ulimit -f 8; trap "" XFSZ; exec "$@"',
    "killed with git at its first write": 'ulimit -c 0; ulimit -f 0; "$@"; kill -KILL $PPID',
    "killed with git halfway": 'ulimit -c 0; ulimit -f 8; "$@"; kill -KILL $PPID',
    "Ctrl-C with git halfway": 'ulimit -f 8; trap "" XFSZ; "$@"; kill -INT $PPID; sleep 9; exit 130',
}
_WAYS = {
    "makes": ["killed", "disk full"],
    "deletes": ["killed", "Ctrl-C"],
    "git reads": ["git fails"],
    "git writes": ["killed", "Ctrl-C", *_WRAPPERS],
}
_local, _places = threading.local(), []


def _caller(within):
    """The line of ours that takes the step, if it is below one of those functions and about no temporary file."""
    frame, ours = sys._getframe(), None
    while frame and not frame.f_code.co_filename.endswith("/tempfile.py"):
        if not ours and "/coding_jobs" in frame.f_code.co_filename and "git/__init__" not in frame.f_code.co_filename:
            ours = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        if frame.f_code.co_qualname in within:
            return ours
        frame = frame.f_back
    return None


def _step(kind, what):
    """What is to go wrong now, if anything. Of the deletions in one folder, only the first three count."""
    if getattr(_local, "is_busy", False) or not os.path.exists(f"{FOLDER}/order"):
        return None
    _local.is_busy = True
    try:
        with open(f"{FOLDER}/order") as file:
            order = json.load(file)
        if not (place := _caller(order["within"])) or (kind == "deletes" and _places[-3:] == [place] * 3):
            return None
        _places.append(place)
        with open(f"{FOLDER}/steps", "a") as file:
            print(json.dumps([f"{what} at {place}", _WAYS[kind]]), file=file)
        if len(_places) < order["at"] or order["how"] not in _WAYS[kind]:
            return None
        os.unlink(f"{FOLDER}/order")
        return order["how"]
    except FileNotFoundError:
        return None
    finally:
        _local.is_busy = False


def _go_wrong(how, path=None):
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "Ctrl-C":
        raise KeyboardInterrupt
    if how == "disk full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)


def _audit(event, arguments):
    if event not in _MAKING and event not in _DELETING:
        return
    path = arguments[0]
    is_reading = event == "open" and (isinstance(path, int) or not arguments[2] & (os.O_WRONLY | os.O_RDWR))
    is_there = event == "os.mkdir" and os.path.isdir(path)
    if not (is_reading or is_there or str(path).startswith(("/tmp/", "/dev/")) or "/scratch/tmp" in str(path)):
        _go_wrong(_step("makes" if event in _MAKING else "deletes", event), path)


def _start(process, argv, *arguments, start=subprocess.Popen.__init__, **options):
    if isinstance(argv, list) and os.path.basename(argv[0]) == "git":
        words = [word for word in argv[1:] if not word.startswith("-") and "=" not in word]
        is_reading = words[0] in _READING_GIT | _ONLY_ADDING_OBJECTS or words[:2] == ["worktree", "list"]
        if (how := _step("git reads" if is_reading else "git writes", f"git {words[0]}")) in _WRAPPERS:
            argv = ["sh", "-c", _WRAPPERS[how], "sh", *argv]
        _go_wrong(how)
    start(process, argv, *arguments, **options)


sys.addaudithook(_audit)
subprocess.Popen.__init__ = _start
