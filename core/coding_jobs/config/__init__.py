"""What a project needs, as its own files tell: its packages, its install, and its tests."""
