from tests.support.waiting import until


class Gate:
    """A shell command that waits until the test opens it, and notes outside the store each time that it is reached."""

    def __init__(self, path):
        self._opened, self._marks = path.with_suffix(".open"), path.with_suffix(".marks")
        self._marks.touch()

    def __str__(self):
        return f"echo $PWD >> {self._marks}; until [ -e {self._opened} ]; do sleep 0.1; done"

    def open(self):
        self._opened.touch()

    def visits(self):
        return self._marks.read_text().split()

    def wait(self, visits=1):
        until(lambda: len(self.visits()) >= visits)
