"""A job's checkouts: making them, committing what is in them, and removing them so that it can be undone."""
