"""Has any agent run shell commands, and reads what they printed."""

import shlex
from pathlib import Path

from coding_jobs.testing import Call, Run
from tests.support.machine import AGENTS

_OUTPUT = "output.txt"


def prompt_for(machine, agent, *commands, then=()):
    """A command agent takes the commands as its prompt. For a CLI they become the model's script, before `then`."""
    if agent not in AGENTS:
        return "\n".join([*commands, "true"])
    machine.model.script(*map(Run, commands), *then)
    return "Do the task"


def recorded(command):
    """What it prints is shown to the agent as usual, and is also kept for `output_of`."""
    return f"sh -c {shlex.quote(command)} 2>&1 | tee -a {_OUTPUT}"


def run_commands(machine, agent, *commands, options=(), **settings):
    prompt = prompt_for(machine, agent, *map(recorded, commands))
    return machine.run(prompt, *options, agent=agent, **settings)


def output_of(job):
    path = Path(job["worktree_path"], _OUTPUT)
    assert path.exists(), "\n".join(job["tail"])
    return path.read_text()


def fetch(url):
    """Through the job's proxy even if the host is loopback, as a program that ignores no_proxy would go."""
    return f"curl --silent --show-error --noproxy '' {url}; echo"


def use_skill(agent, name):
    """As each CLI's model does. Codex's reads the file, at the path that it was told."""
    return {
        "claude-code": Call("Skill", {"skill": name}),
        "codex": Run(f"cat .agents/skills/{name}/SKILL.md"),
        "opencode": Call("skill", {"name": name}),
        "gemini": Call("activate_skill", {"name": name}),
    }[agent]


def skill(name, body):
    return f"---\nname: {name}\ndescription: about-{name}\n---\n{body}\n"
