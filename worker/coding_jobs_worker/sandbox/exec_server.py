"""The first process of a job's command sandbox. It starts the commands that the CLI's shell sends it.

It runs by itself, with nothing but Python's own library. Each connection begins with NUL-ended fields: the password,
the client's number and the connection's role. `in`, `out` and `err` then carry that stream. `run` comes last, with
what to start; it gets the exit code, and if it closes before that, the command is stopped.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import threading
import time
from _queue import SimpleQueue
from collections.abc import Callable
from io import BufferedReader

# To the runner, and from it. A byte each.
PROVED, STARTED, ENDED, FAILED, PAUSED = b"v", b"s", b"e", b"f", b"p"
LISTEN, PAUSE, GO_ON = b"L", b"P", b"G"
GOES_ON = b"more"  # to the client, before the exit code, unless the command is quick and says little
_QUICK_SECONDS, _QUICK_BYTES = 0.02, 1000
PASSWORD_LENGTH = 32
_CHUNK, _LONGEST_FIELD, _PIPE_BYTES = 2**16, 2**22, 2**20
_TERM_GRACE = 1.0
_SET_DUMPABLE = 4
Connection = tuple[socket.socket, BufferedReader]


def _field(reader: BufferedReader) -> bytes:
    field = b""
    while len(field) < _LONGEST_FIELD and (ahead := reader.peek()):
        if (end := ahead.find(0)) >= 0:
            return field + reader.read(end + 1)[:-1]
        field += reader.read(len(ahead))
    raise ConnectionError("the request is cut short")


def _fields(reader: BufferedReader) -> list[bytes]:
    return [_field(reader) for _ in range(int(_field(reader)))]


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    def until_the_client_is_gone() -> None:
        try:
            work(*arguments)
        except OSError:
            return

    threading.Thread(target=until_the_client_is_gone, daemon=True).start()


def _signal(group: int, number: int) -> None:
    try:
        os.kill(-group, number)
    except OSError:
        return


def _feed(source: Connection, pipe: int) -> None:
    with source[0], source[1], open(pipe, "wb") as sink:
        while chunk := source[1].read1(_CHUNK):
            sink.write(chunk)
            sink.flush()


def _relay(pipes: dict[int, socket.socket], ended: int, client: socket.socket) -> bool:
    """Until the command has ended and its output is passed on. False if the client went first."""
    watched, deadline, room = select.poll(), time.monotonic() + _QUICK_SECONDS, _QUICK_BYTES
    for each in (*pipes, ended, client.fileno()):
        watched.register(each, select.POLLIN)

    def spend(size: int) -> None:
        nonlocal room
        if room > 0 and (room := room - size) <= 0:
            client.sendall(GOES_ON + b"\n")

    try:
        while True:
            ready = dict(watched.poll(max(deadline - time.monotonic(), 0) * 1000 if room > 0 else None))
            if client.fileno() in ready:
                return False
            spend(0 if ready else room)
            for pipe in (dict(watched.poll(0)) if ended in ready else ready).keys() & pipes.keys():
                if chunk := os.read(pipe, _PIPE_BYTES if ended in ready else _CHUNK):
                    spend(len(chunk))
                    pipes[pipe].sendall(chunk)
                else:
                    watched.unregister(pipe)
            if ended in ready:
                return True
    except OSError:
        return False


def _let_go(pipe: int) -> None:
    """What a command has left in the background must be able to go on writing."""
    (watched := select.poll()).register(pipe, select.POLLIN)
    if watched.poll(0) == [(pipe, select.POLLHUP)]:
        os.close(pipe)
    else:
        _in_thread(_discard, pipe)


def _discard(pipe: int) -> None:
    with open(pipe, "rb", buffering=0) as output:
        while output.read(_CHUNK):
            continue


class Server:
    def __init__(self, runner: socket.socket) -> None:
        self._runner = runner
        self._password = runner.recv(PASSWORD_LENGTH, socket.MSG_WAITALL)
        self._streams: dict[tuple[bytes, bytes], SimpleQueue[Connection]] = {}
        self._environment = dict(os.environb)
        self._starting = threading.Lock()
        self._has_children, self._has_none = threading.Event(), threading.Event()
        self._endings: dict[int, int] = {}  # for each command, a pipe that gets its exit code

    def serve(self) -> None:
        _in_thread(self._reap)
        self._has_none.set()
        try:
            while True:
                order, descriptors, _, _ = socket.recv_fds(self._runner, 1, 1)
                if not order:
                    return
                self._obey(order, descriptors)
        except ConnectionError:
            return
        finally:
            self._has_none.wait()  # our end would cut short the moment that they get to act on TERM

    def _obey(self, order: bytes, descriptors: list[int]) -> None:
        if order == LISTEN:
            os.set_inheritable(descriptors[0], False)
            _in_thread(self._accept, socket.socket(fileno=descriptors[0]))
            return
        if os.getpid() == 1:  # only in a namespace of our own does this mean the job's processes
            _signal(1, signal.SIGSTOP if order == PAUSE else signal.SIGCONT)
        if order == PAUSE:
            self._runner.send(PAUSED)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            _in_thread(self._greet, listener.accept()[0])

    def _greet(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reader = connection.makefile("rb")
        if reader.read(PASSWORD_LENGTH + 1) != self._password + b"\0":
            return
        client, role = _field(reader), _field(reader)
        if role != b"run":
            self._streams.setdefault((client, role), SimpleQueue()).put((connection, reader))
            return
        with connection, reader:
            kind, folder, roles = _field(reader), _field(reader), _field(reader).split()
            variables, argv = _fields(reader), _fields(reader)
            streams = {role: self._streams.setdefault((client, role), SimpleQueue()).get() for role in roles}
            for role in roles:
                del self._streams[client, role]
            environment = {**self._environment, **dict(each.partition(b"=")[::2] for each in variables), b"PWD": folder}
            self._run(connection, kind, streams, lambda ends: self._start(argv, folder, environment, ends))

    def _run(
        self,
        client: socket.socket,
        kind: bytes,
        streams: dict[bytes, Connection],
        start: Callable[[list[int]], tuple[int, int]],
    ) -> None:
        stdin, feed = os.pipe()
        source = streams.pop(b"in", None)
        pipes = {role: os.pipe() for role in streams}
        ends = [stdin, pipes[b"out"][1], pipes.get(b"err", pipes[b"out"])[1]]
        try:
            try:
                pid, ended = start(ends)
            except OSError as error:
                self._runner.send(FAILED if kind == STARTED else b"")
                streams[b"out"][0].sendall(f"coding-jobs: the command cannot be started: {error}\n".encode())
                return
            finally:
                for end in (*set(ends), *([] if source else [feed])):
                    os.close(end)
                if source:
                    _in_thread(_feed, source, feed)
            self._runner.send(kind)
            with open(ended, "rb", buffering=0) as ending:
                is_heard = _relay({pipes[role][0]: streams[role][0] for role in pipes}, ended, client)
                for number in () if is_heard else (signal.SIGTERM, signal.SIGKILL):
                    _signal(pid, number)
                    select.select([ending], [], [], _TERM_GRACE)
                code = ending.read()
            self._runner.send(ENDED if kind == STARTED else b"")
            client.sendall(code)
        finally:
            for role, (connection, reader) in streams.items():
                reader.close()
                connection.close()
                _let_go(pipes[role][0])

    def _start(
        self, argv: list[bytes], folder: bytes, environment: dict[bytes, bytes], ends: list[int]
    ) -> tuple[int, int]:
        """The process, and a pipe that gets its exit code."""
        with self._starting:
            os.chdir(folder)
            pid = os.posix_spawn(
                argv[0],
                argv,
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends)],
                setpgroup=0,  # builds of Python for old C libraries, as conda's, lack setsid here
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
            ended, self._endings[pid] = os.pipe()
            self._has_none.clear()
            self._has_children.set()
        return pid, ended

    def _reap(self) -> None:
        """Also the orphans, which come to the first process."""
        while self._has_children.wait():
            self._has_children.clear()
            try:
                while True:
                    self._report(*os.wait())
            except ChildProcessError:
                with self._starting:
                    if not self._has_children.is_set():
                        self._has_none.set()

    def _report(self, pid: int, status: int) -> None:
        with self._starting:
            pipe = self._endings.pop(pid, None)
        if pipe is not None:
            code = os.waitstatus_to_exitcode(status)
            os.write(pipe, b"%d\n" % (code if code >= 0 else 128 - code))
            os.close(pipe)


def main() -> None:
    # The first process gets no signal that it has no handler for, so `pkill python` in a command does no harm.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":  # and no command can trace it, or take its sockets
        ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)
    runner = socket.socket(fileno=int(sys.argv[1]))
    runner.set_inheritable(False)
    Server(runner).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
