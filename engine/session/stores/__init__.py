"""Where logs are kept: the interface, and the stores in memory, in files and in PostgreSQL."""
