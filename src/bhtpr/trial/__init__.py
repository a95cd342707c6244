"""The trial layer."""
