"""A single-threaded process with the runner's imports loaded, which keeps one runner forked and ready."""

import gc
import os
import select
import signal
import socket
import sys

_HEAD_START_SECONDS = 0.06  # for a job, before we compete with it by forking again, unless the next is waiting


def main(worker: str) -> None:
    gc.disable()  # a collection would touch every object, and so copy the pages that the runners share
    from coding_jobs.errors import CodingJobsError
    from coding_jobs_worker.attempt import Machine
    from coding_jobs_worker.keeper import keep

    try:
        machine = Machine.load(worker)
    except CodingJobsError:  # the worker meets the same, and says so
        return
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while True:
        taken, still_ready = os.pipe()
        if os.fork() == 0:
            os.close(taken)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            gc.enable()
            keep(machine, requests, still_ready)
        os.close(still_ready)
        if os.read(taken, 1):  # the worker is gone; the runners go on without us
            return
        os.close(taken)
        select.select([requests], [], [], _HEAD_START_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
