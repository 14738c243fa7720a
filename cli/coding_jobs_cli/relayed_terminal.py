"""A terminal of its own for a confined command, joined to the user's. Ctrl-C and Ctrl-Z then reach that command."""

import os
import select
import shutil
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_CTRL_C = b"\x03"


class Streams(NamedTuple):
    descriptors: list[int]  # input, output and errors
    prefix: list[str]  # for the command line


def _relay(ours: int, stop: int) -> None:
    with suppress(OSError), open(1, "wb", closefd=False) as screen:
        while True:
            ready = select.select([ours, 0, stop], [], [])[0]
            if ours in ready:
                screen.write(os.read(ours, 2**16))
                screen.flush()
            elif stop in ready:
                return
            if 0 in ready and stop not in ready:
                if not (typed := os.read(0, 1024)):
                    return
                if _CTRL_C in typed and os.tcgetpgrp(ours) <= 0:  # the command has not started yet
                    os.kill(os.getpid(), signal.SIGINT)
                os.write(ours, typed)


@contextmanager
def streams_for_command() -> Iterator[Streams]:
    """Where ours are not a terminal, the command gets them as they are."""
    if not (os.isatty(0) and os.isatty(1) and (setsid := shutil.which("setsid"))):
        yield Streams([os.dup(number) for number in range(3)], [])
        return
    (ours, theirs), (stop, stopping), settings = os.openpty(), os.pipe(), termios.tcgetattr(0)

    def resize(*_: object) -> None:
        termios.tcsetwinsize(ours, termios.tcgetwinsize(1))

    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    resize()
    signal.signal(signal.SIGWINCH, resize)
    tty.setraw(0, termios.TCSANOW)
    raw = termios.tcgetattr(0)
    raw[tty.OFLAG] = settings[tty.OFLAG]  # our own lines need their returns
    termios.tcsetattr(0, termios.TCSANOW, raw)
    (relay := threading.Thread(target=_relay, args=(ours, stop), daemon=True)).start()
    try:
        yield Streams([theirs, os.dup(theirs), os.dup(theirs if os.isatty(2) else 2)], [setsid, "--ctty", "--wait"])
    finally:
        os.close(stopping)
        relay.join()
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
