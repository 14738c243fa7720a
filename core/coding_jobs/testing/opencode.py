"""OpenCode speaks each vendor's wire format, with tools of its own."""

from coding_jobs.testing.steps import Ask, Call, Reply, Run, Say, Write


def is_asking(headers: dict[str, str]) -> bool:
    return "opencode/" in headers.get("user-agent", "")


def with_its_tools(step: Reply) -> Reply:
    match step:
        case Run():
            return Call("bash", {"command": step.command, "description": "Run it"})
        case Write():
            return Call("write", {"filePath": step.path, "content": step.content})
        case Ask():  # over ACP it has no tool for that
            return Say(step.question)
    return step
