"""The exec server and its client, with no sandbox around them."""

import os
import random
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from coding_jobs_worker.sandbox import exec_server
from coding_jobs_worker.sandbox.exec_client import Client
from tests.support.waiting import until

PASSWORD = "p" * exec_server.PASSWORD_LENGTH


@pytest.fixture
def shell(tmp_path):
    """Makes a client, with the right password unless it is given another."""
    ours, theirs = socket.socketpair()
    argv = [sys.executable, "-I", "-S", exec_server.__file__, str(theirs.fileno())]
    environment = {"PATH": os.defpath, "WHOSE": "the job's"}
    listener, bash = socket.create_server(("127.0.0.1", 0)), shutil.which("bash")

    def make(password=PASSWORD):
        client = Client(listener.getsockname()[1], password, bash, shutil.which("cat"), tmp_path, False, None)
        (tmp_path / "bash").write_text(client.for_shell(bash, bash))
        (tmp_path / "bash").chmod(0o700)
        return [tmp_path / "bash", "-c"]

    with subprocess.Popen(argv, pass_fds=[theirs.fileno()], env=environment), ours, theirs, listener:
        ours.sendall(PASSWORD.encode())
        socket.send_fds(ours, [exec_server.LISTEN], [listener.fileno()])
        yield make


@pytest.mark.parametrize("size", [0, 1, 999, 1000, 5_000_000])
def test_every_byte_of_each_stream_and_the_exit_code_arrive(shell, tmp_path, size):
    data = (b"\0\n\xff \\" + random.Random(size).randbytes(size))[:size]
    command = [*shell(), 'tee copy; cat copy >&2; exit "$1"', "name", "7"]
    done = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stdout == data, done.stderr == data) == (7, True, True)


def test_a_command_gets_its_arguments_and_the_servers_environment(shell):
    command = [*shell(), 'printf "<%s>" "$@" "$WHOSE" "$KEY"; kill -9 $$', "name", "", "a\nb", "é $x"]
    done = subprocess.run(command, capture_output=True, env={"WHOSE": "the CLI's", "KEY": "secret"})
    assert (done.returncode, done.stdout.decode()) == (137, "<><a\nb><é $x><the job's><>")


def test_what_stays_in_the_background_holds_nobody_up_and_can_go_on_writing(shell, tmp_path):
    command = "(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch wrote) & echo started"
    assert subprocess.check_output([*shell(), command], cwd=tmp_path) == b"started\n"
    (tmp_path / "go").touch()
    until((tmp_path / "wrote").exists)


def test_a_command_ends_with_its_client(shell):
    command = [*shell(), "trap '' TERM; echo $$; sleep 600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        pid = int(client.stdout.readline())
        client.kill()
    until(lambda: not psutil.pid_exists(pid))


def test_without_the_password_nothing_runs(shell, tmp_path):
    done = subprocess.run([*shell("q" * len(PASSWORD)), "touch ran"], cwd=tmp_path, capture_output=True, input=b"")
    assert (done.returncode != 0, (tmp_path / "ran").exists()) == (True, False)
