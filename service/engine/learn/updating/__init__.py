"""A new version from an earlier one and new rows alone."""
