"""The steps that say which rows stay, and in which split."""
