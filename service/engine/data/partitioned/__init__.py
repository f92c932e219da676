"""Preparing a large table: passes over its partitions, whose merged results do not depend on their bounds."""
