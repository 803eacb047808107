"""Facts and an expectation in, findings out."""
