"""The web page, and the routes that it needs beyond those of the CLI."""
