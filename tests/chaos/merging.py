"""A user who merges results while the faults go on: from two terminals at once, and again until it has worked."""

import subprocess
import threading
import time
from queue import SimpleQueue

from tests.support.disk_faults import DiskFaults
from tests.support.machine import write_files

USERS_OWN = {"README.md": "edited, and never committed\n"}
_DETOURS = [[], [], ["restore"], ["restore", "remove"], ["restore", "remove", "restore"]]


class Merger:
    def __init__(self, laptop, random):
        self._laptop, self._random, self._to_merge = laptop, random, SimpleQueue()
        self.terminals = [DiskFaults(laptop.folder / f"terminal-{number}", ["_run"]) for number in range(2)]
        self.wanted, self.merged, self.crashes, self.last_errors = {}, set(), [], {}
        self.is_short_of_work = False
        write_files(laptop.repo, USERS_OWN)
        for terminal in self.terminals:
            threading.Thread(target=self._merge_forever, args=[terminal], daemon=True).start()

    def consider(self, task, job_id):
        if self.is_short_of_work or self._random.random() < 0.2:
            self.wanted[task] = job_id
            self._to_merge.put((task, self._random.choice(_DETOURS)))

    def is_idle(self):
        return len(self.merged) == len(self.wanted)

    def _merge_forever(self, terminal):
        while True:
            task, detour = self._to_merge.get()
            for command in [*(["worktree", verb] for verb in detour), ["merge"]]:
                while not self._try(terminal, task, command):
                    time.sleep(0.5)
            self.merged.add(task)

    def _try(self, terminal, task, command):
        process = self._laptop.spawn(*command, self.wanted[task], env=terminal.variables, stdout=subprocess.DEVNULL)
        self.last_errors[task] = said = process.communicate()[1]
        self.crashes += [said] if "Traceback" in said else []
        return process.returncode == 0
