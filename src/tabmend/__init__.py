"""Impute, check, embed and split scientific tables, with validated estimates of the accuracy."""

# The imports are lazy, so that `--help` and `split` never import PyTorch.
lazy import tabmend.study as study  # noqa: F401
lazy from tabmend.check.detector import AnomalyDetector
lazy from tabmend.core.errors import TabmendError
lazy from tabmend.embed.embedder import Embedder
lazy from tabmend.impute.imputer import Imputer
lazy from tabmend.impute.pooling import pool
lazy from tabmend.models import load
lazy from tabmend.splits.api import audit, split
lazy from tabmend.splits.folds import SimilarityKFold
lazy from tabmend.supervised.classifier import StackedClassifier
lazy from tabmend.supervised.regressor import StackedRegressor
lazy from tabmend.tables.api import read_table, write_table

__all__ = [
    "AnomalyDetector",
    "Embedder",
    "Imputer",
    "SimilarityKFold",
    "StackedClassifier",
    "StackedRegressor",
    "TabmendError",
    "audit",
    "load",
    "pool",
    "read_table",
    "split",
    "write_table",
]
