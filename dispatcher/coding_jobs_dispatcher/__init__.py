"""Admits jobs, places them on workers, and serves the HTTP API."""
