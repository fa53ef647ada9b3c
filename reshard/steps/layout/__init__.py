"""The steps that say which rows or pieces stand at each place of the output."""
