"""The `extender` command."""
