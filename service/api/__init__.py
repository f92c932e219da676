"""HTTP: the app, its guard, one error mapper, and one router a noun."""
