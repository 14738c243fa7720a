"""One module for each group of commands. Only the module of the command that runs is imported."""
