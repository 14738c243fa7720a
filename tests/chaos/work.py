"""The tasks, and the marks that they write outside the store, the worktrees and the machines' disks."""

from collections import defaultdict
from typing import NamedTuple

LINES = 60  # more than Redis keeps of an ended job
CANNOT_WRITE = 28  # a task's exit code
# Nothing that setup and verify write may get into a commit.
COMMITTED = {
    ".coding-jobs.toml": 'setup = "echo junk > junk-of-setup; sleep 0.05"\n',
    **{f"source/{number}": f"file {number}\n" * 1000 for number in range(20)},
}
_VERIFY = "echo junk > junk-of-verify; rm source/1; sleep 0.3"
# The lock is the worktree's, and a process that outlives its job would go on holding it.
_SCRIPT = """\
mark() {{ echo "$1 {task} $CODING_JOBS_JOB $$ $PWD" >> {folder}/marks; }}
mark started
exec 9>> "{folder}/locks/$(echo "$PWD" | tr / _)"
flock -n 9 || mark crowded
setsid sleep 3600 > /dev/null 2>&1 &
echo {task} > "by-$CODING_JOBS_JOB-$$" || exit {cannot_write}
mark wrote
n=0; while [ $n -lt {lines} ]; do n=$((n + 1)); echo "line $n"; {pause} done
sleep {seconds:.2f}
echo {task} > done-{task} || exit {cannot_write}
mark finished
"""


class Mark(NamedTuple):
    kind: str
    task: str
    job_id: str
    pid: str
    worktree: str

    @property
    def file(self):
        """What this run wrote into its worktree."""
        return f"by-{self.job_id}-{self.pid}"


class Work:
    def __init__(self, folder, random, count):
        (folder / "locks").mkdir()
        self._marks = folder / "marks"
        self._marks.touch()
        self.tasks = {}
        for task in (f"t{number}" for number in range(count)):
            seconds = random.uniform(3, 12) if random.random() < 0.05 else random.uniform(0, 1)
            pause = "sleep 0.01;" if random.random() < 0.1 else ""
            fixed = {"folder": folder, "lines": LINES, "cannot_write": CANNOT_WRITE}
            prompt = _SCRIPT.format(task=task, seconds=seconds, pause=pause, **fixed)
            self.tasks[task] = {"prompt": prompt, "agent": "sh", "name": task, "failover": random.random() < 0.3}
            self.tasks[task]["verify"] = _VERIFY if random.random() < 0.2 else ""

    def marks(self, kind):
        """By job."""
        found = defaultdict(list)
        for line in self._marks.read_text().split("\n")[:-1]:
            if line.startswith(kind):
                found[(mark := Mark(*line.split(" ", 4))).job_id].append(mark)
        return found
