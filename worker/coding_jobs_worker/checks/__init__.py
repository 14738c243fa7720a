"""Setup, verify and hooks: commands that run what an agent may have written. `running` starts each of them."""
