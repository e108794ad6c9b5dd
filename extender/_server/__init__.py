"""The HTTP server and the life of the process."""
