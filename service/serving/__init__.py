"""Answers from memory: keys, aliases and models, and the recording of decisions. No HTTP."""
