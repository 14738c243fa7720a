"""A child job can only narrow what its parent has."""

from typing import get_args

from coding_jobs.agents import CLIS
from coding_jobs.errors import BadInput, Refused
from coding_jobs.models import Job
from coding_jobs.roles.catalog import Role
from coding_jobs.settings import AgentSettings, Settings
from coding_jobs.spec import FollowUp, PermissionLevel

_ROLE_TOOLS = ("Read", "Grep", "Glob", "Agent", "Bash", "Edit", "Write", "NotebookEdit", "TodoWrite", "WebSearch")


def narrow(options: FollowUp, parent: Job, resumed: Job | None) -> None:
    """Fill in what is left open, and refuse what asks for more. No child has full permissions: nobody attends it."""
    levels = get_args(PermissionLevel)
    most = min(parent.permission_level, "edit", key=levels.index)
    if options.permission_level and levels.index(options.permission_level) > levels.index(most):
        raise Refused(f"A child of {parent.id} can have at most the level {most}; ask for that.")
    options.permission_level = options.permission_level or (resumed.permission_level if resumed else most)
    if parent.sandbox == "strict":
        if options.sandbox == "auto":
            raise Refused(f"A child of {parent.id} is confined by strict like its parent; leave out the sandbox.")
        options.sandbox = "strict"
    options.submitter.confined = parent.sandbox != "none" or parent.permission_level == "full"
    for name, spent in (("max_cost", parent.spent.cost_usd or 0), ("max_tokens", parent.spent.tokens)):
        if budget := getattr(parent, name):
            asked, left = getattr(options, name), budget - spent
            if left <= 0 or (resumed and asked and asked > left):
                raise Refused(
                    f"{parent.id} has only {max(left, 0):g} of its {name} left for a child; resume the parent."
                )
            setattr(options, name, min(asked or (resumed and getattr(resumed, name)) or left, left))


def check_agent(agent: str, parent: Job, parents: Role | None) -> None:
    if (
        parents
        and not parents.allows("Bash")
        and agent != parent.agent
        and not (agent in CLIS and CLIS[agent].limits_tools)
    ):
        raise Refused(f"A child on {agent} could run commands, which its parent's role forbids; leave out the agent.")


def narrow_role(role: Role | None, parents: Role | None) -> Role | None:
    """The child's own prompt, with no tool that its parent lacks."""
    if not parents:
        return role
    role = role or parents.model_copy(update={"prompt": "Do the task that you are given."})
    return role.model_copy(
        update={"tools": [tool for tool in _ROLE_TOOLS if role.allows(tool) and parents.allows(tool)]}
    )


def choose_tools(job: Job, settings: Settings, parent: Job | None, asked: list[str] | None) -> list[str]:
    configured = settings.agents.get(job.agent, AgentSettings())
    if job.agent not in CLIS or not CLIS[job.agent].takes_mcp:
        if configured.expose_tools:
            raise BadInput(f"{job.agent} cannot be given tools; remove expose_tools from [agents.{job.agent}].")
        return []
    tools: list[str] = list(parent.tools if parent else configured.expose_tools)
    if more := set(asked or []) - set(tools):
        raise Refused(f"A child cannot have the tool {more.pop()}, which its parent lacks; leave it out.")
    withheld = {"delegate"} if job.depth >= settings.max_child_depth else set()
    withheld |= {"memory_store"} if job.permission_level == "safe" else set()
    return [tool for tool in dict.fromkeys(tools if asked is None else asked) if tool not in withheld]
