"""Finding a tokenizer, and the libraries that run it."""
