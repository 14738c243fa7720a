"""The process above a runner. It does nothing but end the job's processes if the runner is killed."""

import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from coding_jobs_worker.attempt import Machine, run_attempt
from coding_jobs_worker.process_tree import ProcessTree

_JOB_ID_LENGTH = 15


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A forked process must never return into its parent's code."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _receive_job(channel: socket.socket) -> tuple[str, int] | None:
    """Its id, and its open journal, whose lock travels along."""
    job_id, descriptors, _, _ = socket.recv_fds(channel, _JOB_ID_LENGTH, 1)
    channel.close()
    return (job_id.decode(), descriptors[0]) if job_id else None


def keep(machine: Machine, requests: socket.socket, still_ready: int) -> NoReturn:
    """Fork a runner, which waits for its job. `still_ready` closes when it has one, or gets a byte if none comes."""

    def run() -> None:
        ours.close()
        machine.warm_up()
        if not (job := _receive_job(requests)):
            with suppress(BrokenPipeError):
                os.write(still_ready, b".")
            return
        socket.send_fds(runners, [job[0].encode()], [job[1]])
        runners.close()
        os.close(still_ready)
        run_attempt(machine, *job)

    def run_and_sweep() -> None:
        os.setsid()
        tree = ProcessTree()
        runner = os.fork()
        if runner == 0:
            _exit_after(run)
        runners.close()
        requests.close()
        os.close(still_ready)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # at shutdown the runner needs us until it has saved its work
        job = _receive_job(ours)
        _, status = os.waitpid(runner, 0)
        if job and status:
            tree.job_id = job[0]
            tree.kill()

    ours, runners = socket.socketpair()
    _exit_after(run_and_sweep)
