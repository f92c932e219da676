"""The search for a node's best split, for each kind of column and algorithm."""
