"""token create, list and revoke, and actions."""

from typing import Annotated

import typer

from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.render import local_time, table
from coding_jobs_cli.stack import connect

app = typer.Typer(no_args_is_help=True)


@app.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="A name in letters and digits.")],
    access: Annotated[str, typer.Option(metavar="LEVEL", help="admin, member or viewer.")] = "member",
    repo: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only for these repositories. Can be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    made = connect().create_token({"user": user, "access": access, "repos": repo or []})
    say_json(made) if as_json else say(made["token"])
    hint(f"It is {made['user']}'s, as {made['access']}. They use it with: coding-jobs join URL")


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens."""
    tokens = connect().tokens()
    if as_json:
        say_json(tokens)
    elif tokens:
        rows = [[t["id"], t["user"], t["access"], t["created_at"][:10], ", ".join(t["repos"])] for t in tokens]
        print(table(["ID", "USER", "ACCESS", "CREATED", "REPOSITORIES"], rows))
    else:
        hint("There are no tokens; `coding-jobs token create USER` makes one.")


@app.command()
def revoke(
    named: Annotated[str, typer.Argument(metavar="ID|USER", help="A token or its id, or a user for all of theirs.")],
    as_json: AsJson = False,
) -> None:
    """Revoke tokens at once, open streams included. Their jobs go on."""
    revoked = connect().revoke_tokens(named)
    say_json(revoked) if as_json else say("\n".join(f"{each['id']} of {each['user']} is revoked." for each in revoked))


def actions(limit: Annotated[int, typer.Option(metavar="N", min=1)] = 50, as_json: AsJson = False) -> None:
    found = list(connect().actions(limit))
    if as_json:
        say_json(found)
    elif found:
        rows = [
            [local_time(a["at"]), a["user"], a["token"], str(a["status"]), a["action"], a["subject"] or ""]
            for a in found
        ]
        print(table(["TIME", "USER", "TOKEN", "ANSWER", "ACTION", "SUBJECT"], rows))
    else:
        hint("No action is on record. What you do alone on this machine's own stack is not recorded.")
