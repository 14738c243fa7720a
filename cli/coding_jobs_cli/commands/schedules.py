"""schedule add, list, pause, resume, run and remove."""

import os
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from coding_jobs.api import Json
from coding_jobs.durations import format_duration
from coding_jobs.schedule_place import place_of
from coding_jobs.sources import Sources
from coding_jobs_cli import job_options as o
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.commands.submit import announce, warn
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.prompts import PromptCommand
from coding_jobs_cli.render import table
from coding_jobs_cli.stack import connect

app = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


def _time(schedule: Json, moment: str | None) -> str:
    if not moment:
        return ""
    local = datetime.fromisoformat(moment).astimezone(ZoneInfo(schedule["tz"]))
    return f"{local:%F %T %Z}" if local.second else f"{local:%F %H:%M %Z}"


def _when(schedule: Json) -> str:
    if schedule["cron"]:
        return f"{schedule['cron']} {schedule['tz']}"
    return f"every {format_duration(schedule['every'])}" if schedule["every"] else "once"


def _last_run(schedule: Json) -> list[str]:
    if not schedule["runs"]:
        return ["", ""]
    run = schedule["runs"][0]
    return [_time(schedule, run["due_at"]), " ".join([run["status"], *run["job_ids"][:1]])]


def _report(schedule: Json, as_json: bool, text: str) -> None:
    if as_json:
        say_json(schedule)
    else:
        say(f"{schedule['name']} {text}.")


@app.command(cls=PromptCommand)
@o.takes_job_options(without=("key",))
def add(
    schedule_name: Name,
    prompt: o.Prompt = None,
    file: o.File = None,
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help='Five fields, such as "30 2 * * mon-fri".')] = None,
    every: Annotated[str | None, typer.Option(metavar="D", help="An interval, such as 30m, 6h or 7d.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help='Once: "2030-01-31 09:00", 09:00 or +2h.')] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's.")
    ] = None,
    as_json: AsJson = False,
    **given: object,
) -> None:
    """Add a schedule. Its job is checked now, and started at each due time."""
    options = o.for_a_new_job(given, prompt, file, f"coding-jobs schedule add {schedule_name}")
    sources = Sources(options)
    place = place_of(options, sources)
    tz = tz if tz is not None else os.environ.get("TZ", "").removeprefix(":") or None
    asked = {"name": schedule_name, "cron": cron, "every": every, "at": at, "tz": tz, "place": place}
    schedule = connect().add_schedule(asked, options, sources)
    first = _time(schedule, schedule["next_run_at"])
    _report(schedule, as_json, f"follows {schedule['follows']} in {schedule['repo']}, and first runs at {first}")
    warn(schedule["warnings"], [])
    hint("After a reboot, schedules wait for your next command, unless you have run: coding-jobs service install")


@app.command("list")
def list_schedules(as_json: AsJson = False) -> None:
    """List the schedules with their next and last runs."""
    api = connect()
    schedules = api.schedules()
    if as_json:
        say_json(schedules)
        return
    if not schedules:
        hint("There are no schedules; `coding-jobs schedule add` makes one.")
        return
    me = api.me()["user"]
    for each in schedules:  # as the other commands take it
        each["name"] = each["name"] if each["owner"] == me else f"{each['owner']}:{each['name']}"
    rows = [[s["name"], s["state"], _when(s), _time(s, s["next_run_at"]), *_last_run(s), s["task"]] for s in schedules]
    print(table(["NAME", "STATE", "WHEN", "NEXT RUN", "LAST RUN", "RESULT", "TASK"], rows), flush=True)
    for schedule in schedules:
        if schedule["failures"] > 1:
            tell(f"warning: {schedule['name']} has failed {schedule['failures']} times in a row.")
        if schedule["runs"] and (error := schedule["runs"][0]["error"]):
            tell(f"warning: the last run of {schedule['name']} was refused: {error}")


@app.command()
def pause(name: Name, as_json: AsJson = False) -> None:
    """Start no more runs for now. An unfinished one goes on."""
    schedule = connect().tell_schedule(name, "pause")
    _report(schedule, as_json, f"is {schedule['state']}")


@app.command()
def resume(name: Name, as_json: AsJson = False) -> None:
    """Go on from the next due time."""
    schedule = connect().tell_schedule(name, "resume")
    _report(schedule, as_json, f"next runs at {_time(schedule, schedule['next_run_at'])}")


@app.command()
def run(name: Name, as_json: AsJson = False) -> None:
    """Start a run now, and print its job's id. The due times stay as they are."""
    api = connect()
    job = api.tell_schedule(name, "run")
    announce(api, job, as_json)
    warn(job["warnings"], [])


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Remove a schedule. Its jobs stay."""
    _report(connect().remove_schedule(name), as_json, "is removed")
