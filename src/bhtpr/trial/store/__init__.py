"""The trial's database: connections, tables and migrations."""
