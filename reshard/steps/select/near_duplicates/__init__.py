"""The stages of the search that `--near-dedup` makes."""
