"""Reading and writing tables, inferring column kinds and ingredient layouts, and encoding tables as matrices."""
