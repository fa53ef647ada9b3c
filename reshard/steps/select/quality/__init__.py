"""The measures that the rules of `--quality` take of pages."""
