"""What a study's log says: `inspect` and `compare`."""
