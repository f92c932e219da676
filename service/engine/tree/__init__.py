"""Node arrays, routing, and the conditions that lead to a node."""
