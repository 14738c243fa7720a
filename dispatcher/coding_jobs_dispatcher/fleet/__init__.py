"""What the dispatcher does for jobs that travel: it keeps their code, logs and sessions, and knows the workers."""
