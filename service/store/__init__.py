"""Tables and queries, one module a noun. Callers own the transactions."""
