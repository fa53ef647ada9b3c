"""A mutation fuzzer for the parsers that reshard has of its own."""
