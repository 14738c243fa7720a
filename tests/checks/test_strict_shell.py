"""Any part of a check that fails, fails the whole."""

import subprocess

import pytest

from coding_jobs_worker.checks.strict_shell import strict_script

RED = [
    "false\ntrue",
    "false\r\ntrue\r\n",
    "false; true",
    "false | cat",
    "true | false | cat\ntrue",
    "false && true\ntrue",
    "true && false && true; true",
    "false && true >/dev/null # why\ntrue",
    "false &&\n  true\ntrue",
    "false && true | cat\ntrue",
    "! true\ntrue",
    "! echo a | grep a\ntrue",
    "(false && true; true)",
    "{ false && true; true; } | cat",
    "for name in a b; do test $name = b && true; done",
    "if true; then false && true; true; fi",
    "case a in a) false && true; true;; esac",
    "check() { false && true; true; }; check",
    "false && cat <<END\n; text\nEND\ntrue",
    "out=$(false; true)",
    "false & true & wait",
    "false &\nsleep 0.1; wait",
    "no-such-program\ntrue",
    "no-such-program & wait",
    "echo 'unfinished",
    "(false; true) && true",
    "set +e +o pipefail\nfalse | cat\nexit ${PIPESTATUS[0]}",
    "ls | sort | cat\n! true\necho done >/dev/null",
    "cat <<END && false && true\nEND\ntrue",
    "(false & wait); true",
    "true && { false; true; } >/dev/null && true",
    "check() { false; true; }; check && true",
    "for name in a b; do test $name = b; done && true",
    "false & a=$!; true & wait $a $!",
    "sh -c 'kill -SEGV $$' & wait",
    "false && true\nexec 3<>file",
    "exec 3<>file && false && true\ncat <<END; true\na\nEND",
]
GREEN = {
    "false || echo a; echo b": "a\nb\n",
    "echo a\r\necho b\r\n": "a\nb\n",
    "if false && true; then echo a; else echo b; fi": "b\n",
    "while false && true; do :; done; ! false; echo é": "é\n",
    "test -e missing && echo a || echo b\necho 'c && d; !'": "b\nc && d; !\n",
    "cd / && x=1\necho $x $PWD": "1 /\n",
    "true && cat <<END | tr a b\na && a\nEND\necho c": "b && b\nc\n",
    "cat <<-'END' && echo b\n\ta\n\tEND\n": "a\nb\n",
    "echo a |& cat # comment && false": "a\n",
    "sleep 60 & kill $!; wait; echo a": "a\n",
    "set -u; true && echo a & wait; wait": "a\n",
    "false && echo a >/dev/null || echo b && echo c": "b\nc\n",
    "go() { false && echo a; }; go || echo b": "b\n",
    "false && cat <<END || echo b\na\nEND": "b\n",
    "exec 3<>file\ncat <<END; echo b\na\nEND\necho c \\\n d": "a\nb\nc d\n",
    "true | true\necho ${PIPESTATUS[1]}; true | true && echo ${PIPESTATUS[1]}": "0\n0\n",
    "sleep 0.1 & (sleep 0.1 & wait); false & wait $! || echo handled; wait": "handled\n",
    "echo ${x:-$((3 > 1 ? 3 : 1))}; cat <<END\n$((1 && 2))\nEND": "3\n1\n",
    "set +e; false && true; echo $?": "1\n",
    "echo $((6 & 3)); ((1 && 1)); [[ a && ! -e b ]]; time -p true 2>/dev/null | cat": "2\n",
}


def run(command, folder):
    return subprocess.run(
        ["bash", "-c", strict_script(command, "/bin/bash")], cwd=folder, capture_output=True, text=True
    )


def test_a_part_that_fails_fails_the_whole(tmp_path):
    assert [command for command in RED if not run(command, tmp_path).returncode] == []
    assert run("(exit 7) && true\ntrue", tmp_path).returncode == 7
    assert "line 3, with exit code 1" in run("true &&\n true\nfalse && true\ntrue", tmp_path).stderr


@pytest.mark.parametrize(("command", "output"), GREEN.items())
def test_all_else_means_what_it_means_to_bash(command, output, tmp_path):
    done = run(command, tmp_path)
    assert (done.returncode, done.stdout) == (0, output), done.stderr


def test_in_a_jobs_setup_and_verify(machine):
    assert machine.run("touch a", "--verify", "false\ntrue", "--fix-rounds", "0", status="failed")["verify"]
    machine.commit({".coding-jobs.toml": 'setup = "false | cat"'})
    assert machine.run("touch a", status="failed")["reason"] == "setup_failed"
