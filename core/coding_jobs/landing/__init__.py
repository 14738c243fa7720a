"""From finished jobs to merged code. All of it runs on the machine that has the user's checkout."""
