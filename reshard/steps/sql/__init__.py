"""The SQL expressions of `--where` and `--add`."""
