"""The Python scripts that load an output and train on it."""
