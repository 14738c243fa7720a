"""Roles. `files` finds them, which a client does without loading `catalog`, and `catalog` makes sense of them."""
