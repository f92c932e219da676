"""whytree: decision trees as a service, with the reasons behind every answer."""

VERSION = "0.1.0"
