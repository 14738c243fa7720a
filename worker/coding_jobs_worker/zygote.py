"""A single-threaded process with the runner's imports loaded, which forks once for each job."""

import gc
import os
import signal
import socket
import sys

_JOB_ID_LENGTH = 15


def main(worker: str) -> None:
    gc.disable()  # a collection would touch every object, and so copy the pages that the runners share
    from coding_jobs_worker.attempt import Machine
    from coding_jobs_worker.keeper import keep

    machine = Machine.load(worker)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while True:
        job_id, descriptors, _, _ = socket.recv_fds(requests, _JOB_ID_LENGTH, 1)
        if not job_id:  # the worker is gone; the runners go on without us
            return
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            gc.enable()
            keep(machine, job_id.decode(), descriptors[0])
        os.close(descriptors[0])


if __name__ == "__main__":
    main(sys.argv[1])
