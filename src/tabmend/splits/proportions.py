"""The part sizes and the label prevalence of a split, beside their targets."""

import numpy as np
import pandas as pd

from tabmend.splits.dataset import Dataset
from tabmend.splits.partition.packing import compute_part_fractions
from tabmend.splits.parts import Parts


def build_size_table(dataset: Dataset, row_parts: np.ndarray, parts: Parts) -> pd.DataFrame:
    """Return one row for each part. `share` is its weighted fraction, and `error` is that minus the `asked` one."""
    fractions = compute_part_fractions(row_parts, dataset.weights, len(parts))
    return pd.DataFrame(
        {
            "part": parts.names,
            "rows": np.bincount(row_parts, minlength=len(parts)),
            "share": fractions,
            "asked": parts.fractions,
            "error": fractions - parts.fractions,
        }
    )


def build_label_table(dataset: Dataset, row_parts: np.ndarray, parts: Parts) -> pd.DataFrame:
    """Return one row for each indicator and part: its prevalence, Distribution Ratio Error and KL divergence."""
    records = []
    for name, indicator in dataset.compute_indicators().items():
        labeled = np.bincount(row_parts, dataset.weights * ~np.isnan(indicator), len(parts))
        positives = np.bincount(row_parts, dataset.weights * (indicator == 1), len(parts))
        overall = positives.sum() / labeled.sum()
        if not 0 < overall < 1:
            continue
        with np.errstate(divide="ignore", invalid="ignore"):  # KL is infinite for a part that lacks a class.
            prevalences = positives / labeled
            kl = overall * np.log(overall / prevalences) + (1 - overall) * np.log((1 - overall) / (1 - prevalences))
        dre = abs(prevalences - overall) / overall
        for part, part_name in enumerate(parts.names):
            records.append((name, part_name, prevalences[part], overall, dre[part], kl[part]))
    return pd.DataFrame(records, columns=["label", "part", "prevalence", "overall", "dre", "kl"])


def describe_worst_label(label_table: pd.DataFrame) -> str:
    """Describe the row of `label_table` whose prevalence deviates most from the overall one."""
    worst = label_table.iloc[(label_table.prevalence - label_table.overall).abs().fillna(1).argmax()]
    if np.isnan(worst.prevalence):
        return f'"{worst.label}" has no labelled row in {worst.part}'
    return f'"{worst.label}" is {100 * worst.prevalence:.3g}% in {worst.part} and {100 * worst.overall:.3g}% overall'
