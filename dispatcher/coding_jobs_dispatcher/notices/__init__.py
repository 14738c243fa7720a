"""Notices on their way out: to the feed of their origin, and to channels."""
