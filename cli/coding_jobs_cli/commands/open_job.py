"""open."""

import os
import signal
import subprocess

import typer

from coding_jobs.agents import CLIS, find_program
from coding_jobs.errors import Refused
from coding_jobs.git import is_harmless_variable
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.results import hold
from coding_jobs.settings import load_settings
from coding_jobs_cli.arguments import JobId
from coding_jobs_cli.output import tell
from coding_jobs_cli.stack import connect


def open_job(job_id: JobId) -> None:
    api, home = connect(), Home.locate()
    with hold(api, home, job_id, own_checkout_too=True) as (result, lock):
        job, workspace = result.job, result.workspace
        if job.sandbox == "strict":
            raise Refused(f"{job.id} is confined by strict, which an interactive session would not be; use resume.")
        if not workspace.exists:
            clean_up.restore(result, [])
        argv = [os.environ.get("SHELL", "/bin/sh")]
        cli = CLIS.get(job.agent)
        is_session_here = job.session_holder in (None, home.machine_id)
        if (
            cli
            and job.session_id
            and is_session_here
            and (arguments := cli.interactive(job.session_id, workspace.working_folder))
        ):
            if not (program := find_program(job.agent, load_settings(home.config_file), os.environ)):
                raise Refused(f"{job.agent} is not installed; install it with `{cli.install}`.")
            argv = [program, *arguments]
        tell(f"Opening {workspace.path}. No job can use it until you leave, and what you run there is not confined.")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the session's
        environment = {name: value for name, value in os.environ.items() if is_harmless_variable(name)}
        environment["PWD"] = str(workspace.working_folder)
        code = subprocess.run(argv, cwd=workspace.working_folder, env=environment, pass_fds=[lock.fileno()]).returncode
        if not workspace.is_users_own:
            result.save()
    raise typer.Exit(int(code != 0))
