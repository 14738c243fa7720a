"""The entry point: finds the command, and turns errors into exit codes."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from coding_jobs import __version__
from coding_jobs.errors import CodingJobsError, sentence_for
from coding_jobs_cli.output import tell
from coding_jobs_cli.prompts import PromptCommand

# Help panel -> command -> (module:function, help).
_COMMANDS = {
    "Jobs": {
        "init": ("init:init", "Find this project's setup and tests, try them in a sandbox, and save them."),
        "start": ("submit:start_or_run", "Queue a job and print its id."),
        "run": ("submit:start_or_run", "Run a job, show its progress and print its answer. Ctrl-C cancels it."),
        "list": ("inspect:list_jobs", "List jobs, newest first."),
        "show": ("inspect:show", "Show a job: its state, latest progress and result."),
        "logs": ("follow:logs", "Print a job's progress. Ctrl-C leaves the job running."),
        "wait": ("follow:wait", "Wait until jobs have ended. Exits 1 unless all succeeded."),
        "cancel": ("follow:cancel", "Stop a job and all its processes. Its work so far is committed."),
        "resume": ("submit:resume", "Continue an ended job in its session and worktree. Prints the new job's id."),
        "batch": ("submit:batch", "Queue the jobs in a file, all or none. Options are defaults for its entries."),
        "schedule": ("schedules:app", "Start jobs by the clock: by cron expression, at intervals, or once."),
    },
    "Live control": {
        "steer": ("control:steer", "Send a message to a running job's agent."),
        "requests": ("control:requests", "List the approvals and questions that jobs wait on."),
        "approve": ("control:approve", "Approve a job's request."),
        "deny": ("control:deny", "Deny a job's request. The job goes on without it."),
        "answer": ("control:answer", "Answer a job's question."),
        "allow": ("allow:allow", "Open what a job was denied for its repository, and resume it."),
        "lift": ("control:lift", "Let the jobs that a usage limit or an expired login holds try again now."),
    },
    "Chats": {
        "connect": ("connect:connect", "Give Claude Code or Codex the tools to start and follow jobs."),
        "mcp": ("chat:mcp", "Serve those tools over MCP, on standard input and output."),
        "handoff": (
            "chat:handoff",
            "Run the task in .coding-jobs/handoff/ and print the answer. For sandboxed agents.",
        ),
        "notices": ("notices:notices", "List what jobs have reported, and what did not reach its channel."),
        "roles": ("roles:roles", "List the roles that --role can name."),
    },
    "Results": {
        "diff": ("diff:diff", "Show what a merge of a job would change, also while it runs."),
        "review": ("review:review", "List the unmerged results, with what to know before you merge them."),
        "exec": ("trying:exec_in_job", "Run a command in a job's worktree and sandbox, with its ports open to you."),
        "verify": ("trying:verify", "Run the check on a result as it is now. Exits 1 if it fails."),
        "merge": ("merge:merge", "Land results on their target branch, in order: all of them or none."),
        "pr": ("merge:pr", "Push what a merge would land, and open a pull request."),
        "open": ("open_job:open_job", "Take over a job's session and worktree in the agent's own interactive CLI."),
        "worktree": ("worktrees:app", "List, remove, restore and clean up worktrees."),
    },
    "Fleet": {
        "dispatcher": ("fleet:dispatcher", "Serve the API for many machines, until stopped. Prints its URL."),
        "join": ("fleet:join", "Use that dispatcher from this machine, as a client or a worker."),
        "leave": ("fleet:leave", "Go back to this machine's own stack."),
        "worker": ("fleet:worker", "Run the joined dispatcher's jobs on this machine, until stopped."),
        "workers": ("workers:app", "List, drain and scale the workers."),
        "move": ("workers:move", "Move a job to another worker, with its files and its session."),
        "token": ("users:app", "Make, list and revoke the tokens of users and workers."),
        "secret": ("credentials:app", "Store, list and remove your keys and other secrets."),
        "login": ("credentials:login", "Store your own subscription's login for an agent, or a token from stdin."),
        "logout": ("credentials:logout", "Remove the login that you have stored for an agent."),
        "actions": ("users:actions", "List who did what, newest first."),
    },
    "This machine": {
        "status": ("machine:status", "Show the services and the number of jobs. Starts nothing."),
        "up": ("machine:up", "Start the services. Any command that needs them does so too."),
        "down": ("machine:down", "Stop the services. Running jobs go on, and queued ones keep their place."),
        "doctor": ("doctor:doctor", "Check git, Redis, the agents, their logins and the sandbox."),
        "demo": ("demo:demo", "See a job run on a sample repository, with a scripted model. Needs no login."),
        "dashboard": ("dashboard:dashboard", "Open the web page, signed in. Prints its one-time link."),
        "flower": ("machine:flower", "Serve Flower, Celery's monitor, on loopback and behind a login."),
        "service": ("service:app", "Start the services at boot or login, so that schedules survive a reboot."),
    },
}
_TAKES_PROMPT = {"start", "run", "resume", "steer", "answer", "deny"}
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def _drop_types_of_flags(command: Any, context: Any) -> None:
    """Typer's help shows `--json <bool>`, as if a flag took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _drop_types_of_flags(subcommand, context)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _drop_types_of_flags(self, ctx)
        return super().parse_args(ctx, args)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"coding-jobs {__version__}")
        raise typer.Exit


def _with_version(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Hand coding tasks to agents. Each works in a git worktree of its own, and you get a branch back."""


def build_app(only: str | None = None) -> typer.Typer:
    """Setting up a command costs milliseconds, so a call that names one gets only that one."""
    is_known = any(only in commands for commands in _COMMANDS.values())
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=not is_known,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()((lambda: None) if is_known else _with_version)
    for panel, commands in _COMMANDS.items():
        for name, (place, text) in commands.items():
            if name == only or not is_known:
                module, function = place.split(":")
                command = getattr(import_module(f"coding_jobs_cli.commands.{module}"), function)
                if isinstance(command, typer.Typer):
                    app.add_typer(command, name=name, help=text, rich_help_panel=panel)
                else:
                    parser = PromptCommand if name in _TAKES_PROMPT else None
                    app.command(name, help=text, rich_help_panel=panel, cls=parser)(command)
    return app


def _run() -> int:
    try:
        try:
            gc.disable()  # imports leave no garbage, and looking for some would take a fifth of their time
            app = build_app(only=next(iter(sys.argv[1:]), None))
            gc.freeze()
            gc.enable()
            return app(prog_name="coding-jobs", standalone_mode=False) or 0
        finally:
            sys.stdout.flush()
    except CodingJobsError as error:
        tell(f"error: {error}")
        return error.exit_code
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        if message := error.format_message().rstrip("."):
            see = " See" if message.endswith("?") else "; see"
            tell(f"error: {message}{see} `{context.command_path if context else 'coding-jobs'} --help`.")
        return error.exit_code
    except KeyboardInterrupt, typer.Abort:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        tell(f"error: {sentence_for(error)}")
        return 1


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    code = _run()
    gc.freeze()  # the collection at exit would take a tenth of a short command's time
    sys.exit(code)
