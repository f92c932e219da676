"""Before any model: screen each column against the target, and mine rules."""
