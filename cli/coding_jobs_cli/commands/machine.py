"""status, up, down and flower."""

import os
import sys
import time
from contextlib import nullcontext, suppress
from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.disk import disk_use
from coding_jobs.errors import CodingJobsError, Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.link import Link, is_run_by_hand
from coding_jobs.processes import ProcessId
from coding_jobs.states import UNFINISHED
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.render import job_table, size, table, usage
from coding_jobs_cli.stack import SERVICES, LocalStack, connect, connect_if_running, local_stack

_HEALTH_PATIENCE = 30
_COUNTING_SECONDS = 3


def _services_of_a_fleet(reported: Json) -> list[Json]:
    answers, has_worker = reported["jobs"] is not None, any(worker["healthy"] for worker in reported["workers"])
    return [{"name": name, "pid": None, "healthy": has_worker if name == "worker" else answers} for name in SERVICES]


def _report(stack: LocalStack) -> Json:
    reported: Json = {"jobs": None, "workers": [], "today": None, "holds": [], "config_problem": None}
    with suppress(Unreachable):
        reported = connect_if_running().status()
    place = {"home": str(stack.home.data), "config": str(stack.home.config_file), "url": Link.of(stack.home).url}
    if is_run_by_hand(stack.home):
        return {"services": _services_of_a_fleet(reported), **reported, **place}
    known = stack.record()["processes"]
    services = []
    for name in SERVICES:
        pid = known[name][0] if name in known and ProcessId(*known[name]).find() else None
        answers = reported["jobs"] is not None
        if name == "worker":
            answers = any(worker["healthy"] and worker["pid"] == pid for worker in reported["workers"])
        services.append({"name": name, "pid": pid, "healthy": bool(pid and answers), "log": str(stack.log_file(name))})
    return {"services": services, **reported, **place}


def _disk(home: Home) -> dict[str, int | None]:
    folders = {"records": home.state / "redis", "logs": home.job_logs, "kept": home.kept}
    folders |= {"caches": home.caches, "worktrees": home.worktrees}
    sizes = disk_use(list(folders.values()), _COUNTING_SECONDS)
    return {name: sizes.get(path) if path.exists() else 0 for name, path in folders.items()}


def _is_healthy(report: Json) -> bool:
    return all(service["healthy"] for service in report["services"])


def _show(report: Json, as_json: bool) -> None:
    if as_json:
        say_json(report)
        return
    if report["url"]:
        say(f"url     {report['url']}")
    else:
        rows = [
            [
                s["name"],
                "healthy" if s["healthy"] else "no answer" if s["pid"] else "stopped",
                str(s["pid"] or ""),
                s.get("log", ""),
            ]
            for s in report["services"]
        ]
        print(table(["SERVICE", "STATE", "PID", "LOG"], rows), end="\n\n")
    if report["jobs"] is not None:
        say("jobs    " + (", ".join(f"{count} {state}" for state, count in report["jobs"].items() if count) or "none"))
    for worker in report["workers"]:
        say(
            f"slots   {worker['busy']} of {worker['slots']} busy"
            + f" on {worker['name']}" * bool(report["url"])
            + " (out of contact)" * (not worker["healthy"])
        )
    if today := report["today"] and usage(report["today"]):
        say(f"today   {today}" + (" from the agents that report a cost" if report["today"]["cost_usd"] else ""))
    for hold in report["holds"]:
        say(f"held    {hold}")
    for problem in report.get("notice_problems", []):
        say(f"notices {problem}")
    if "disk" in report:
        say("disk    " + ", ".join(f"{name} {size(count)}" for name, count in report["disk"].items()))
    say(f"config  {report['config']}")
    if report["config_problem"]:
        tell(f"warning: {report['config_problem']}")


def status(as_json: AsJson = False) -> None:
    stack = local_stack()
    report = {**_report(stack), "disk": _disk(stack.home)}
    _show(report, as_json)
    if report["jobs"] is None:
        fix = (
            "check that it runs and can be reached"
            if report["url"]
            else "`coding-jobs up`, or any job command, starts the services"
        )
        tell(f"The dispatcher does not answer; {fix}.")
        raise typer.Exit(Unreachable.exit_code)


def up(as_json: AsJson = False) -> None:
    connect().status()
    deadline = time.monotonic() + (0 if is_run_by_hand(Home.locate()) else _HEALTH_PATIENCE)
    while not _is_healthy(report := _report(local_stack())) and time.monotonic() < deadline:
        time.sleep(0.05)
    _show(report, as_json)
    if not _is_healthy(report):
        raise Unreachable("Not every service is healthy; its log says why.")


def down(
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel all unfinished jobs first.")] = False,
    as_json: AsJson = False,
) -> None:
    stack = local_stack()
    unfinished: list[Json] = []
    if is_run_by_hand(stack.home):  # all that can be running here is a dispatcher's private Redis
        if cancel:
            raise Refused("In a fleet, down cancels nothing; cancel jobs by id, or drain a worker.")
        stack.stop()
        message = "What this machine started by itself is stopped. A dispatcher or worker stops where it was started."
        say_json({"running": [], "queued": []}) if as_json else say(message)
        return
    if cancel or stack.record()["processes"]:
        # A stack that does not answer must still be stoppable, but never with the pretence of a cancel.
        with nullcontext() if cancel else suppress(CodingJobsError):
            api = connect()
            unfinished = list(api.jobs(UNFINISHED, limit=sys.maxsize))
            if cancel:
                # Queued jobs first, or each would start in the slot that a cancelled one frees.
                queued_first = sorted(unfinished, key=lambda job: job["status"] != "queued")
                for job in [api.cancel(job["id"]) for job in queued_first]:
                    api.wait(job)
                unfinished = []
    stack.stop()
    running = [job for job in unfinished if job["status"] != "queued"]
    queued = [job["id"] for job in unfinished if job["status"] == "queued"]
    if as_json:
        say_json({"running": [job["id"] for job in running], "queued": queued})
        return
    say("The stack is stopped.")
    if running:
        say("These jobs go on, and report when it is back (`coding-jobs down --cancel` stops them):")
        print(job_table(running))
    if queued:
        say(f"{len(queued)} queued job{'s' * (len(queued) > 1)} will start when it is back.")


def flower(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 5555,
    host: Annotated[str, typer.Option(help="It has no TLS.")] = "127.0.0.1",
) -> None:
    home = Home.locate()
    if not is_run_by_hand(home):
        connect().status()
    elif (
        home.redis_url().startswith("unix:")
        and not os.environ.get("CODING_JOBS_REDIS_URL")
        and not home.redis_socket.exists()
    ):
        raise Refused(
            "Flower reads Redis, which a client cannot reach; run it on the dispatcher's machine or a worker's."
        )
    os.execv(sys.executable, [sys.executable, "-P", "-m", "coding_jobs_dispatcher.flower_server", host, str(port)])
