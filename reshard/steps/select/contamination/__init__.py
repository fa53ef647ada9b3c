"""Finding the runs of words that training rows share with a benchmark."""
