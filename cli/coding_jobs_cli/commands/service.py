"""service install and uninstall."""

import typer

from coding_jobs.errors import Refused
from coding_jobs.link import is_run_by_hand
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.service_managers import manager_for
from coding_jobs_cli.stack import local_stack

app = typer.Typer(no_args_is_help=True)


@app.command()
def install(as_json: AsJson = False) -> None:
    """Write and start a systemd user unit or a launchd agent, with your present PATH."""
    if is_run_by_hand(home := local_stack().home):
        raise Refused(
            "This is for a machine's own stack; in a fleet, write a unit for `coding-jobs worker` or `dispatcher`."
        )
    manager = manager_for(home)
    is_new = not manager.file.exists()
    try:
        manager.file.parent.mkdir(parents=True, exist_ok=True)
        manager.file.write_bytes(manager.definition())
    except OSError as error:
        raise Refused(f"Cannot write {manager.file} ({error.strerror}); check its folder's permissions.") from None
    try:
        manager.enable()
    except Refused:
        if is_new:
            manager.file.unlink()
        raise
    if as_json:
        say_json({"file": str(manager.file), "installed": True})
    else:
        say(f"The service is installed as {manager.file}.")
    tell(manager.advice)


@app.command()
def uninstall(as_json: AsJson = False) -> None:
    """Remove it again. The stack runs on until `coding-jobs down`."""
    manager = manager_for(local_stack().home)
    if was_installed := manager.file.exists():
        manager.disable()
        manager.file.unlink()
    if as_json:
        say_json({"file": str(manager.file), "installed": False})
    else:
        say(f"{manager.file} is removed." if was_installed else "The service is not installed.")
