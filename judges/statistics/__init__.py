"""Statistics of judges. They take arrays and tables, and touch no server or store."""
