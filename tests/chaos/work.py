"""The tasks, and the marks that they write outside the store, the worktrees and the machines' disks."""

from collections import defaultdict
from typing import NamedTuple

LINES = 60  # more than Redis keeps of an ended job
# The lock is the worktree's, and a process that outlives its job would go on holding it.
_SCRIPT = """\
mark() {{ echo "$1 {task} $CODING_JOBS_JOB $$ $PWD" >> {folder}/marks; }}
mark started
exec 9>> "{folder}/locks/$(echo "$PWD" | tr / _)"
flock -n 9 || mark crowded
setsid sleep 3600 > /dev/null 2>&1 &
echo {task} > "by-$CODING_JOBS_JOB-$$" || exit 1
mark wrote
n=0; while [ $n -lt {lines} ]; do n=$((n + 1)); echo "line $n"; {pause} done
sleep {seconds:.2f}
echo {task} > done || exit 1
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
            prompt = _SCRIPT.format(task=task, folder=folder, lines=LINES, seconds=seconds, pause=pause)
            self.tasks[task] = {"prompt": prompt, "agent": "sh", "name": task, "failover": random.random() < 0.3}

    def marks(self, kind):
        """By job."""
        found = defaultdict(list)
        for line in self._marks.read_text().split("\n")[:-1]:
            if line.startswith(kind):
                found[(mark := Mark(*line.split(" ", 4))).job_id].append(mark)
        return found
