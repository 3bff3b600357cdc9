"""The result of an audit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The measurements of one split.

    Attributes
    ----------
    threshold
        The similarity above which a pair of rows in different parts counts as leakage.
    leakage
        For each held-out part and the part it is compared with: the number and the fraction of rows with a neighbour
        there above the threshold, the mean and the maximum nearest similarity, and the mean over all pairs.
    L
        DataSAIL's measure: the fraction of all similarity that is across parts. Compare it only at equal part sizes.
    sizes, labels
        Each part's actual and requested fraction; each label's prevalence, Distribution Ratio Error and KL divergence.
    worst_pairs
        The most similar pairs of rows in different parts.
    conflicts
        Duplicates of one compound or sequence whose labels disagree: one row for each label and set of duplicates.
    nearest
        For each row of `leakage`, the nearest similarity of every held-out row.
    notes, warnings
        What was detected or assumed, and what needs attention.
    scores, label_scores
        With `evaluate`: model scores on this split and on a random one, averaged over the labels and for each label.
        `scores` has each metric's `std` over labels and folds, and its `seed_std` over three seeds.
    by_similarity
        With `evaluate`: the score of the held-out rows in each bin of similarity to their nearest training row.
    like, like_nearest
        With `like`: whether each held-out part is easier or harder than the rows of that table, and the nearest
        similarity of each of those rows to the audited table.
    comparison
        With `compare`: one row for each method.
    """

    threshold: float
    leakage: pd.DataFrame
    L: float
    sizes: pd.DataFrame
    labels: pd.DataFrame
    worst_pairs: pd.DataFrame
    conflicts: pd.DataFrame
    nearest: list[np.ndarray]
    notes: list[str]
    warnings: list[str]
    scores: pd.DataFrame | None = None
    label_scores: pd.DataFrame | None = None
    by_similarity: pd.DataFrame | None = None
    like: pd.DataFrame | None = None
    like_nearest: np.ndarray | None = None
    comparison: pd.DataFrame | None = None

    @property
    def max_leakage(self) -> float:
        """The highest fraction of leaking rows of any part against any other."""
        return float(self.leakage.leakage.max())

    @property
    def size_error(self) -> float:
        """The largest deviation of a part's fraction from the requested one, or NaN if that is unknown."""
        return float(self.sizes.error.abs().max())

    def __repr__(self) -> str:
        row_counts = dict(zip(self.sizes.part, self.sizes.rows.tolist(), strict=True))
        metrics = f"max_leakage={self.max_leakage:.3g}, L={self.L:.3g}"
        return f"Audit(rows={row_counts}, threshold={self.threshold:g}, {metrics})"

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as built-in values, without the per-row similarities and the tables not requested."""
        optional_tables = {
            "scores": self.scores,
            "label_scores": self.label_scores,
            "by_similarity": self.by_similarity,
            "like": self.like,
            "comparison": self.comparison,
        }
        return {
            "max_leakage": self.max_leakage,
            "size_error": self.size_error,
            "threshold": self.threshold,
            "leakage": self.leakage.to_dict("records"),
            "L": self.L,
            "sizes": self.sizes.to_dict("records"),
            "labels": self.labels.to_dict("records"),
            "worst_pairs": self.worst_pairs.to_dict("records"),
            "conflicts": self.conflicts.to_dict("records"),
            "notes": self.notes,
            "warnings": self.warnings,
            **{key: table.to_dict("records") for key, table in optional_tables.items() if table is not None},
        }
