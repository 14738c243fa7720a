"""coding-jobs for an agent that a person is chatting with."""
