"""The cluster cache: which pod counts on which node."""
