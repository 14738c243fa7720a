"""What a worker does in a checkout for the web page."""
