"""The sentences and tables of an audit, for the terminal and for the HTML report."""

import numpy as np
import pandas as pd

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_table
from tabmend.splits.auditing.result import Audit
from tabmend.splits.parts import format_percentages
from tabmend.splits.proportions import describe_worst_label

_PRINTED_PAIR_COUNT = 3


def format_audit_summary(audit: Audit) -> list[str]:
    """Return the lines that the command prints."""
    lines = [*format_findings(audit), *audit.notes, *(f"Warning: {warning}" for warning in audit.warnings)]
    worst_pairs = audit.worst_pairs.head(_PRINTED_PAIR_COUNT).drop(columns=["value", "other_value"])
    tables = [build_leakage_table(audit), worst_pairs]
    if audit.scores is not None:
        tables.append(build_score_table(audit.scores))
    if audit.by_similarity is not None:
        tables.append(build_bin_table(audit.by_similarity))
    if audit.comparison is not None:
        tables.append(audit.comparison)
    for table in tables:
        if len(table):
            rows = [[_format_cell(value) for value in row] for row in table.itertuples(index=False)]
            lines += ["", *format_table([list(format_headers(table).columns), *rows])]
    return lines


def format_findings(audit: Audit) -> list[str]:
    """Return a line each on leakage, part sizes and labels, and one for each comparison with `like`."""
    lines = [_describe_leakage(audit), f"DataSAIL's L is {audit.L:.3f}. {_describe_sizes(audit)}"]
    if len(labels := audit.labels):
        lines.append(
            f"Labels: Distribution Ratio Error {labels.dre.mean():.3f} and KL {labels.kl.mean():.2g} on average; "
            f"at worst, {describe_worst_label(labels)}."
        )
    if audit.like is not None:
        for row in audit.like.itertuples():
            relation = "about as hard as" if row.verdict == "as hard" else f"{row.verdict} than"
            lines.append(
                f"The part {row.part} is {relation} the rows of {format_parameter('like')}: its mean nearest "
                f"similarity is {row.mean_nearest:.2f}, and theirs is {row.like_mean_nearest:.2f} "
                f"(Kolmogorov-Smirnov distance {row.ks:.2f})."
            )
    return lines


def build_leakage_table(audit: Audit) -> pd.DataFrame:
    has_one_axis = audit.leakage.by.nunique() == 1
    return format_headers(audit.leakage.drop(columns="by") if has_one_axis else audit.leakage)


def build_score_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each model and split, and one column for each metric, as mean ± std over seeds."""
    long_table = scores.assign(text=_format_mean_and_std(scores["mean"], scores.seed_std))
    table = long_table.pivot_table("text", index=["model", "split"], columns="metric", aggfunc="first", sort=False)
    return table.reset_index().rename_axis(columns=None)


def build_bin_table(by_similarity: pd.DataFrame) -> pd.DataFrame:
    """Return the random forest's scores: a row for each bin of nearest similarity, and a column for each split."""
    scores = by_similarity[by_similarity.model == "random forest"]
    scores = scores.sort_values(["above", "split"], ascending=[True, False])
    long_table = scores.assign(
        nearest=[f"{row.above:g} to {row.up_to:g}" for row in scores.itertuples()],
        header=[f"random forest {row.metric}, {row.split} split" for row in scores.itertuples()],
        text=_format_mean_and_std(scores.score, scores.seed_std),
    )
    table = long_table.pivot_table("text", index="nearest", columns="header", aggfunc="first", sort=False)
    return table.reset_index().rename_axis(columns=None)


def format_headers(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: name.upper() if name in ("dre", "kl") else name.replace("_", " "))


def _describe_leakage(audit: Audit) -> str:
    worst = audit.leakage.iloc[audit.leakage.leakage.argmax()]
    if not worst.leaking:
        return f"No leakage: no two rows in different parts have a similarity above {audit.threshold:g}."
    return (
        f"Leakage: {worst.leaking:,} of {worst.rows:,} rows in {worst.part} ({worst.leakage:.1%}) have a neighbour "
        f'in {worst.against} above {audit.threshold:g}, by "{worst.by}".'
    )


def _describe_sizes(audit: Audit) -> str:
    sizes = audit.sizes
    clause = f"The sizes of {', '.join(sizes.part)} are {format_percentages(sizes.share.to_numpy())}"
    if np.isnan(audit.size_error):
        return f"{clause}. Pass {format_parameter('ratios')} for the size error."
    return f"{clause}, at most {100 * audit.size_error:.2f} points from {format_percentages(sizes.asked.to_numpy())}."


def _format_mean_and_std(means: pd.Series, stds: pd.Series) -> list[str]:
    return [
        f"{mean:.3f}" if np.isnan(std) else f"{mean:.3f} ± {std:.3f}" for mean, std in zip(means, stds, strict=True)
    ]


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
