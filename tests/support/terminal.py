import os
import pty
import termios
from contextlib import suppress

import psutil


class Terminal:
    """A command on a real pseudo-terminal."""

    def __init__(self, machine, *arguments):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (50, 160))
        self.process = machine.spawn(*arguments, env={"TERM": "xterm"}, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.shown = b""

    def read_until(self, text):
        start = len(self.shown)
        while text.encode() not in self.shown[start:]:
            self.shown += os.read(self._ours, 65536)

    def type(self, text):
        os.write(self._ours, text.encode())

    def kill(self):
        for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.close(self._ours)
        self.process.wait()

    def finish(self):
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(self._ours, 65536):
                self.shown += chunk
        os.close(self._ours)
        self.process.wait()
        return self.shown.decode()
