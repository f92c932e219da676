"""HTTP: the app, its middleware and transport, one error mapper, and the routes."""
