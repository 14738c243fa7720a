"""What the start of every agent's CLI has in common."""

from coding_jobs_worker.agents.driver import Assignment

# Codex, OpenCode and Gemini CLI run git with their own rights, and git would run filters that the agent can rewrite.
NO_REPOSITORY = {"GIT_DIR": "/dev/null"}


class CliSetup:
    def __init__(self, assignment: Assignment) -> None:
        assert assignment.launch.config_dir
        self._assignment = assignment
        self._launch, self._job, self._files = assignment.launch, assignment.job, assignment.files
        self._sandbox = assignment.sandbox
        self._user_dir = assignment.launch.config_dir
