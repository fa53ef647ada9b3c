"""Writing the documents of an output in the token format of another trainer."""
