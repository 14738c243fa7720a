"""Code between machines. It goes by git, through the dispatcher's bare repositories, and nowhere else."""
