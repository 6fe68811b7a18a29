"""One training loop for every task, with recipes as data."""
