"""workers list, drain, scale and remove, and move."""

from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.durations import format_duration
from coding_jobs.errors import Refused
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.render import outcome, table
from coding_jobs_cli.stack import connect

app = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="WORKER", help="The worker's name.")]


def _state(worker: Json) -> str:
    if not worker["healthy"]:
        return f"out of contact for {format_duration(worker['seen_seconds_ago'])}"
    return (
        ("draining" if worker["busy"] else "drained")
        if worker["draining"]
        else "paused"
        if worker["problem"]
        else "ready"
    )


def worker_table(workers: list[Json]) -> str:
    rows = [
        [
            worker["name"],
            _state(worker),
            f"{worker['busy']} of {worker['slots']}",
            ", ".join(worker["labels"]),
            worker["problem"] or ", ".join(name for name, offer in worker["agents"].items() if not offer["problem"]),
        ]
        for worker in workers
    ]
    return table(["WORKER", "STATE", "BUSY", "LABELS", "AGENTS"], rows)


@app.command("list")
def list_workers(as_json: AsJson = False) -> None:
    """List the workers with their slots, labels and agents."""
    workers = connect().workers()
    if as_json:
        say_json(workers)
    elif workers:
        print(worker_table(workers))
    else:
        hint("There are no workers; start one with `coding-jobs worker`.")


@app.command()
def drain(
    name: Name,
    move: Annotated[bool, typer.Option("--move", help="Also move its running jobs to other workers.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Let it take jobs again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give a worker no new jobs. Those that it has run to their end, unless they are moved."""
    drained = connect().tell_worker(name, "drain", {"move": move, "undo": undo})
    if as_json:
        say_json(drained)
        return
    say(f"{drained['worker']['name']} is {_state(drained['worker'])}.")
    for job_id in drained["moving"]:
        say(f"{job_id} is being moved.")
    for job_id, reason in drained["staying"].items():
        say(f"{job_id} runs to its end there." + f" {reason}" * move)


@app.command()
def scale(name: Name, slots: Annotated[int, typer.Argument(metavar="SLOTS")], as_json: AsJson = False) -> None:
    """Set a worker's number of slots."""
    worker = connect().tell_worker(name, "scale", {"slots": slots})
    say_json(worker) if as_json else print(worker_table([worker]))


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Take a worker that is gone for good off the list."""
    worker = connect().remove_worker(name)
    say_json(worker) if as_json else say(f"{worker['name']} is removed.")


def move(
    job_id: JobId, to: Annotated[str, typer.Option(metavar="WORKER", help="Where it goes on.")], as_json: AsJson = False
) -> None:
    api, to = connect(), to.strip().lower()
    job = api.move(job_id, to)
    if job["status"] == "running" and job["worker"] != to:
        if not job["steerable"] and job["phase"] == "agent":
            tell(f"note: {job['agent']} is a command, so it starts again there, on the files that it has made so far.")
        attempts = len(job["attempts"])
        for event in api.events(job["id"], follow=True, last=20):
            if "status" in event["data"] and (
                (job := api.show(job["id"]))["status"] != "running" or len(job["attempts"]) > attempts
            ):
                break
        job = api.show(job["id"])
    if job["finished_at"] and job["worker"] != to:
        raise Refused(f"It ended before it could move: {outcome(job)}")
    say_json(job) if as_json else say(f"{job['id']} goes on at {to}.")
