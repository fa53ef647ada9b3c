"""Finding, identifying and calling the functions of `--map` and `--filter`."""
