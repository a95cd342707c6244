"""The worlds layer."""
