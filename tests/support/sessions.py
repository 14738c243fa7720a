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


def users_session(machine, agent, prompt):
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
    argv = [*command.split(), prompt]
    done = subprocess.run(argv, cwd=machine.repo, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0])[field]


def stored_sessions(folder, session_id):
    """The files that hold a session, with their content."""
    patterns = (f"*{session_id}.jsonl", f"session-*{session_id[:8]}.jsonl", "opencode.db", "opencode.db-wal")
    files = {path: path.read_bytes() for pattern in patterns for path in folder.rglob(pattern)}
    return {path: content for path, content in files.items() if content}
