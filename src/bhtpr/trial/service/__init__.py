"""The decision service: a trial over HTTP."""
