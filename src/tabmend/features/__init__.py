"""Datasets, targets and training code that the Embedder and the supervised estimators share."""
