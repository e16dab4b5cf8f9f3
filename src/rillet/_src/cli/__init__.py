"""The `rillet` command."""
