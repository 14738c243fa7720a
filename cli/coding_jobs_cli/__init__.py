"""The coding-jobs command."""
