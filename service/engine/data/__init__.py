"""From a table to typed columns, and from values to the numbers that trees read."""
