"""Running steps over rows: passes, their tasks, and what they store."""
