"""Worktrees that are checked out and set up ahead of the job that takes them."""
