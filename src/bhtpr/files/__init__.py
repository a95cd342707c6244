"""Reading and writing the files that every layer shares."""
