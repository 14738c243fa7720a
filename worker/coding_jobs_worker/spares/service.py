"""A worker's side: it takes the runners' orders, and runs one builder at a time."""

import fcntl
import logging
import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from pydantic import ValidationError

from coding_jobs.home import Home
from coding_jobs.settings import load_settings
from coding_jobs.workspace.spares import Spares, group_of
from coding_jobs_worker.spares.orders import Order
from coding_jobs_worker.spares.priority import NICENESS, lower_session_of

_TIDYING_SECONDS, _TIDYING_SECONDS_WHILE_UNFINISHED = 60, 0.3
_HEAD_START_SECONDS = 0.1  # for the agent of the job that ordered
_BUILDER = ("nice", "-n", NICENESS, sys.executable, "-P", "-m", "coding_jobs_worker.spares.builder")
_log = logging.getLogger(__name__)


class SpareService:
    def __init__(self, worker: str, home: Home) -> None:
        self._home = home
        self._spares = Spares(home)
        (address := home.spare_orders(worker)).unlink(missing_ok=True)
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX, backlog=128)

    def start(self) -> None:
        threading.Thread(target=self._serve_forever, daemon=True).start()

    def _serve_forever(self) -> None:
        orders: list[Order] = []
        while True:
            pause: float = _TIDYING_SECONDS
            try:
                for order in orders:
                    self._fill(order)
                found = self._spares.all()
                if found and self._spares.unwanted(load_settings(self._home.config_file)):
                    self._run_builder("")
                elif not all(map(self._spares.ready, found)):  # its holder may be about to die
                    pause = _TIDYING_SECONDS_WHILE_UNFINISHED
            except Exception as error:
                _log.warning("Cannot look after the spare worktrees just now: %r", error)
            orders = self._receive(pause)

    def _receive(self, patience: float) -> list[Order]:
        """The latest for each repository."""
        orders = {}
        if select.select([self._listener], [], [], patience)[0]:
            time.sleep(_HEAD_START_SECONDS)
        while select.select([self._listener], [], [], 0)[0]:
            with suppress(OSError, ValidationError), self._listener.accept()[0] as runner:
                runner.settimeout(1)
                order = Order.model_validate_json(b"".join(iter(lambda: runner.recv(2**16), b"")))
                orders[group_of(order.job)] = order
        return list(orders.values())

    def _fill(self, order: Order) -> None:
        settings = load_settings(self._home.config_file)
        for _ in range(settings.spares):
            if not self._spares.is_wanted(order.new_spare(), settings) or not self._run_builder(
                order.model_dump_json()
            ):
                return

    def _run_builder(self, order: str) -> bool:
        """It stops when its stdin closes, as it does when we die. It inherits the lock, for which `down` waits."""
        lock_file = self._home.spare_builder_lock
        with lock_file.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock_file.write_text(str(os.getpid()))
            with subprocess.Popen(
                _BUILDER, stdin=subprocess.PIPE, pass_fds=[lock.fileno()], start_new_session=True, text=True
            ) as builder:
                lower_session_of(builder.pid)
                print(order, file=builder.stdin, flush=True)
                return builder.wait() == 0
