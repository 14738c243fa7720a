"""The CLI in processes that are forked with its imports loaded, for tests that run it thousands of times."""

import json
import os
import subprocess
import sys
import traceback
from contextlib import contextmanager
from importlib import import_module


def run_command(arguments, cwd, output):
    from coding_jobs_cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in (1, 2):
        os.dup2(os.open(f"{output}.{number}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    sys.argv = ["coding-jobs", *arguments]
    try:
        main()
    except SystemExit as ending:
        return ending.code
    except BaseException:
        traceback.print_exc()
        return 1


def serve():
    for name in ("diff", "inspect", "merge", "review", "submit", "worktrees"):
        import_module(f"coding_jobs_cli.commands.{name}")
    import_module("coding_jobs_cli.main")
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            os._exit(run_command(*json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


@contextmanager
def forking_cli(machine):
    """Meanwhile `machine.cli` works this way, and takes no variables or input."""
    output, pipe = machine.folder / "output", subprocess.PIPE

    def cli(*arguments, code=0, cwd=None):
        print(json.dumps([list(map(str, arguments)), str(cwd or machine.repo), str(output)]), file=server.stdin)
        returncode = int(server.stdout.readline())
        stdout, stderr = (output.with_suffix(f".{number}").read_bytes().decode() for number in (1, 2))
        assert "Traceback" not in stderr, stderr
        assert code in (None, returncode), f"{arguments}: exit {returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, returncode, stdout, stderr)

    argv = [sys.executable, "-P", __file__]
    with subprocess.Popen(argv, env=machine.env, stdin=pipe, stdout=pipe, text=True, bufsize=1) as server:
        machine.cli = cli
        try:
            yield
        finally:
            del machine.cli


if __name__ == "__main__":
    serve()
