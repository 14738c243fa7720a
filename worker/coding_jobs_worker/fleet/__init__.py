"""What a worker does for jobs that travel between machines."""
