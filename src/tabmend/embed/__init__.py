"""The Embedder, and the evaluation of its embeddings."""
