"""Which files make up a session of each CLI, and where they go on another machine."""

from coding_jobs_worker.agents.session_files.claude_code import ClaudeCodeSession
from coding_jobs_worker.agents.session_files.codex import CodexSession
from coding_jobs_worker.agents.session_files.gemini import GeminiSession
from coding_jobs_worker.agents.session_files.kind import SessionFiles
from coding_jobs_worker.agents.session_files.opencode import OpenCodeSession

SESSION_FILES: dict[str, type[SessionFiles]] = {
    "claude-code": ClaudeCodeSession,
    "codex": CodexSession,
    "opencode": OpenCodeSession,
    "gemini": GeminiSession,
}
