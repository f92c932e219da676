"""Training on a table of any size, by workers that each hold a partition of its rows."""
