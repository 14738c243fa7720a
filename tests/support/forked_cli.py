"""The CLI in processes that are forked with its imports loaded, since the tests run it thousands of times.

`Machine.spawn` starts the installed program, as do calls that need anything which a fork cannot give.
"""

import atexit
import gc
import json
import os
import pkgutil
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "CRASH_POINTS")
_MOST_SERVERS = 3
_servers, _starting = {}, threading.Lock()


def run_command(arguments, cwd, environment, streams):
    from coding_jobs_cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv = ["coding-jobs", *arguments]
    try:
        main()
    except SystemExit as ending:
        return ending.code
    except BaseException:
        traceback.print_exc()
        return 1


def _attend(caller, streams):
    """Runs the command, and tells its exit code even if it is killed."""
    with socket.socket(fileno=caller) as connection:
        request = json.loads(connection.makefile().readline())
        if (child := os.fork()) == 0:
            connection.close()
            code = run_command(*request, streams)
            sys.stdout.flush()
            os._exit(code)
        os.closerange(0, 3)
        for stream in streams:
            os.close(stream)
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def serve():
    gc.disable()
    for module in pkgutil.iter_modules(import_module("coding_jobs_cli.commands").__path__):
        import_module(f"coding_jobs_cli.commands.{module.name}")
    import_module("coding_jobs_cli.main")
    gc.freeze()
    orders = socket.socket(fileno=int(sys.argv[1]))
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if os.fork() == 0:
            try:
                orders.close()
                os.set_inheritable(descriptors[0], False)
                _attend(descriptors[0], descriptors[1:])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                continue


def _stop(key):
    orders, server = _servers.pop(key)
    orders.close()
    server.stdout.close()
    server.wait()


def _send(environment, descriptors):
    fixed = {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}
    key = repr(sorted(fixed.items()))
    with _starting:
        if key not in _servers:
            if len(_servers) >= _MOST_SERVERS:
                _stop(list(_servers)[1])  # the first is the usual one
            orders, theirs = socket.socketpair()
            with theirs:
                argv, quiet = [sys.executable, "-P", __file__, str(theirs.fileno())], subprocess.DEVNULL
                streams = {"stdin": quiet, "stdout": subprocess.PIPE, "pass_fds": [theirs.fileno()]}
                _servers[key] = orders, subprocess.Popen(argv, cwd="/", env=fixed, start_new_session=True, **streams)
        socket.send_fds(_servers[key][0], [b"."], descriptors)


def _network():
    return sys.platform == "linux" and os.readlink("/proc/thread-self/ns/net")


_FIRST_NETWORK = _network()


def can_fork():
    return _network() == _FIRST_NETWORK


def run_forked(arguments, cwd, environment):
    """With no input. Returns its exit code, output and errors."""
    (ours, theirs), (output, output_end), (errors, errors_end) = socket.socketpair(), os.pipe(), os.pipe()
    with ours, open(output) as output, open(errors) as errors:
        with theirs, open(os.devnull) as nothing, open(output_end, "w"), open(errors_end, "w"):
            _send(environment, [theirs.fileno(), nothing.fileno(), output_end, errors_end])
        ours.sendall(json.dumps([arguments, str(cwd), environment]).encode() + b"\n")
        pool = ThreadPoolExecutor(1)
        complaints = pool.submit(errors.read)
        pool.shutdown(wait=False)
        said = output.read()
        return int(ours.recv(10)), said, complaints.result()


atexit.register(lambda: [_stop(key) for key in list(_servers)])

if __name__ == "__main__":
    serve()
