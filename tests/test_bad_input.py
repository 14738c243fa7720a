"""One clear sentence with the fix, exit 2, and no job."""

import pytest

from tests.support.machine import write_files

SH = ("--agent", "sh")


def refusal(machine, *arguments, **options):
    before = machine.json("list", "--limit", "1")
    done = machine.cli(*arguments, code=2, **options)
    assert done.stdout == ""
    assert done.stderr.startswith("error: ")
    assert done.stderr.count("\n") == 1
    assert [job["id"] for job in machine.json("list", "--limit", "1")] == [job["id"] for job in before]
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["start", "true", *SH, "--base", "nope"], "'nope' is not a commit"),
        (["start", "true", *SH, "--base=--all"], "'--all' is not a commit"),
        (["start", "true", *SH, "--repo", "nowhere"], "is not a folder"),
        (["start", "true", "--agent", "codx"], "did you mean codex?"),
        (["start", " \n", *SH], "prompt is empty"),
        (["start", *SH], "no prompt"),
        (["start", "fix", "it", *SH], "put quotes around"),
        (["start", "true", "--agnet", "sh"], "--agent"),
        (["start", "true", "--agent"], "needs a value"),
        (["start", "bad \udcff byte", *SH], "not UTF-8"),
        (["start", "--file", "nowhere.txt", *SH], "Cannot read nowhere.txt"),
        (["start", "true", *SH, "--timeout", "soon"], "like 90, 90s, 15m"),
        (["start", "true", *SH, "--timeout", "0"], "greater than 0"),
        (["start", "true", *SH, "--timeout", "9h"], "max_timeout"),
        (["start", "true", *SH, "--priority", "urgent"], "'high', 'normal' or 'low'"),
        (["start", "true", *SH, "--env", "UNSET"], "export it first"),
        (["show", "cj_zzz"], "coding-jobs list"),
        (["logs", "../status"], "coding-jobs list"),
        (["cancel", ""], "coding-jobs list"),
        (["resume", "cj_zzz"], "coding-jobs list"),
        (["list", "--status", "done"], "'succeeded'"),
        (["list", "--limit", "0"], "--limit"),
        (["strat"], "start"),
    ],
)
def test_bad_arguments(machine, arguments, words):
    assert words in refusal(machine, *arguments)


def test_a_value_given_to_env_is_not_repeated(machine):
    assert "hunter2" not in refusal(machine, "start", "true", *SH, "--env", "TOKEN=hunter2")


def test_not_a_repository_and_no_commits(machine):
    assert "not in a git repository" in refusal(machine, "start", "true", *SH, cwd=machine.user_home)
    machine.git("init", cwd=machine.user_home)
    assert "has no commits" in refusal(machine, "start", "true", *SH, cwd=machine.user_home)


@pytest.mark.parametrize("prompt", ["x" * 2_000_001, "é" * 1_000_001], ids=["characters", "bytes"])
def test_a_prompt_over_the_limit(machine, prompt):
    assert "limit of 2 MB" in refusal(machine, "start", "-", *SH, input=prompt)


def test_an_endless_prompt_is_refused_without_reading_it_all(machine):
    assert "limit of 2 MB" in refusal(machine, "start", "--file", "/dev/zero", *SH)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("timeout = ", "not valid TOML"),
        ("max_concurent = 3", "did you mean max_concurrent?"),
        ("Timeout = 3", "did you mean timeout?"),
        ("max_concurrent = 0", "max_concurrent"),
        ('agents.sh.sandbx = "none"', "did you mean sandbox?"),
        ('agents.sh.extra_env.A = "${env:UNSET}"', "UNSET, which is not set"),
        ('allowed_hosts = ["https://example.com/"]', "no scheme or path"),
    ],
)
def test_a_broken_config_file(machine, lines, words):
    machine.configure(lines)
    assert words in refusal(machine, "start", "true", *SH)


def test_a_repository_cannot_widen_what_a_job_may_do(machine):
    write_files(machine.repo, {".coding-jobs.toml": "allow_full = true"})
    assert "allow_full is not a known setting; fix it in .coding-jobs.toml" in refusal(machine, "start", "true", *SH)


def test_a_bad_variable_is_named(machine):
    assert "CODING_JOBS_TIMEOUT" in refusal(machine, "start", "true", *SH, env={"CODING_JOBS_TIMEOUT": "soon"})


def test_files_as_windows_saves_them_read_like_clean_ones(machine):
    def as_on_windows(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    machine.home.config_file.write_bytes(as_on_windows('\n[agents.Shell]\ncommand = ["sh"]\nsandbox = "None"\n'))
    write_files(machine.repo, {".coding-jobs.toml": as_on_windows('agent = "SHELL"\ntimeout = "2 H"\n')})
    write_files(machine.folder, {"prompt": as_on_windows("echo é\necho b\n"), "wide": "echo".encode("utf-16")})
    job = machine.json("run", "--file", machine.folder / "prompt")
    assert (job["prompt"], job["result"], job["timeout"]) == ("echo é\necho b\n", "é\nb", 7200)
    assert "save it as UTF-8" in refusal(machine, "start", "--file", machine.folder / "wide")


@pytest.mark.parametrize("arguments", [["--verbose is broken"], ["-h is wrong"], ["--", "--agent"]])
def test_a_prompt_may_start_with_a_dash(machine, arguments):
    machine.configure('agents.echo.command = ["cat"]\nagents.echo.sandbox = "none"\n')
    assert machine.cli("run", "--agent", "echo", *arguments).stdout == f"{arguments[-1]}\n"
