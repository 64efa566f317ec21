"""The command line: it reads files, prints tables and draws."""
