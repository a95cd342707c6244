"""Walking through a known world under a fixed policy."""
