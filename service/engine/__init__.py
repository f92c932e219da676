"""Trees and nothing else: no server, no database, no settings."""
