"""What only some agents can do. docs/agents.md has the same table."""

import pytest

COST = "Reports cost"
COST_CAP = "`--max-cost`"
CUT_OFF_USAGE = "Counts the tokens of a reply whose command is cut off"
EFFORT = "`--effort`"
QUESTIONS = "Asks questions"
SUBAGENTS = "Subagents"
SUBAGENTS_STEPS = "Shows a subagent's steps"
RESET_TIME = "Tells when a usage limit ends"
TOOL_LIST = "A role's exact tool list"
OUTSIDE_EDITS = "Asks for approval of an edit outside the worktree"
HOOKS_AND_RULES = "`hooks` and `allow_rules`"
MCP_SERVERS = "`mcp_servers`"
REFRESH_IN_PLACE = "Saves a refreshed login in the user's own file"
SHARED_SESSIONS = "Under `auto`, keeps its sessions in the user's own folder"

CAPABILITIES = {
    COST: ("claude-code", "opencode"),
    COST_CAP: ("claude-code",),
    CUT_OFF_USAGE: ("claude-code", "codex", "gemini"),
    EFFORT: ("claude-code", "codex", "opencode"),
    QUESTIONS: ("claude-code", "codex"),
    SUBAGENTS: ("claude-code", "codex", "opencode"),
    SUBAGENTS_STEPS: ("claude-code", "codex"),
    RESET_TIME: ("claude-code", "codex"),
    TOOL_LIST: ("claude-code", "opencode", "gemini"),
    OUTSIDE_EDITS: ("claude-code", "codex", "opencode"),
    HOOKS_AND_RULES: ("claude-code", "codex"),
    MCP_SERVERS: ("claude-code", "codex", "opencode"),
    REFRESH_IN_PLACE: ("claude-code", "codex", "opencode"),
    SHARED_SESSIONS: ("claude-code", "codex"),
}


def can(agent, capability):
    return agent in CAPABILITIES[capability]


def only(*agents):
    return pytest.mark.parametrize("agent", agents, indirect=True)


def agents_with(capability):
    return only(*CAPABILITIES[capability])


# For what no driver has a part in, or what other tests cover for the two CLIs that are slow to start.
quick_agents = only("claude-code", "codex")
any_quick_agent = pytest.mark.parametrize("any_agent", ["claude-code", "codex", "confined"], indirect=True)
# For what the ACP driver and our shell do alike for both CLIs. Gemini CLI starts in half the time.
each_driver = only("claude-code", "codex", "gemini")
any_driver = pytest.mark.parametrize("any_agent", ["claude-code", "codex", "gemini", "confined"], indirect=True)
