"""Sessions that the user has had with an agent, outside coding-jobs."""

import json
import subprocess

from coding_jobs.testing.model import MADE_UP_KEY

# The command that takes a prompt, and the field of its first line of output that names the session.
_HEADLESS = {
    "claude-code": ("claude --output-format json -p", "session_id"),
    "codex": ("codex exec --json", "thread_id"),
    "opencode": ("opencode run --format json --title any", "sessionID"),
    "gemini": ("gemini --skip-trust --output-format stream-json -p", "session_id"),
}


# With these each CLI runs its tools without asking, and without a sandbox of its own.
_UNASKED = {
    "claude-code": ["--permission-mode=acceptEdits", "--allowedTools=Bash,Skill"],
    "codex": ["--sandbox=danger-full-access"],
    "opencode": [],
    "gemini": ["--approval-mode=yolo"],
}


def users_session(machine, agent, prompt, cwd=None, options=()):
    command, field = _HEADLESS[agent]
    settings = machine.user_home / ".gemini/settings.json"
    quiet = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | quiet))
    environment = {
        **machine.env,
        **dict.fromkeys(["ANTHROPIC_API_KEY", "SCRIPTED_KEY", "GEMINI_API_KEY"], MADE_UP_KEY),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], machine.model.url),
        **dict.fromkeys(["OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_PURE", "GEMINI_CLI_NO_RELAUNCH"], "true"),
    }
    argv = [*command.split(), prompt, *options]
    done = subprocess.run(argv, cwd=cwd or machine.repo, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0])[field]


def at_a_terminal(machine, agent, prompt, cwd):
    """As the user would run it themselves. What it leaves in the background is the caller's to end."""
    machine.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    return users_session(machine, agent, prompt, cwd, _UNASKED[agent])


def stored_sessions(folder, session_id):
    """The files that hold a session, with their content."""
    patterns = (f"*{session_id}.jsonl", f"session-*{session_id[:8]}.jsonl", "opencode.db", "opencode.db-wal")
    files = {path: path.read_bytes() for pattern in patterns for path in folder.rglob(pattern)}
    return {path: content for path, content in files.items() if content}
