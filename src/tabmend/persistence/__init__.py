"""Model files: the container, the schema of stored keys, and the migrations between format versions."""
