"""The report sections on the missingness pattern, and on the distributions of observed and imputed values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabmend.core.parameters import format_parameter
from tabmend.impute.completion import Completion
from tabmend.impute.imputation import Imputation
from tabmend.impute.missingness import count_missing_by_column, count_missingness_patterns, find_missingness_predictors
from tabmend.report.page import COLORS, Page, create_figure, format_plot_label
from tabmend.tables.groups import encode_groups
from tabmend.tables.kinds import CATEGORICAL_KINDS, NUMERIC_KINDS, match_column_names
from tabmend.tables.schema import Column

_MAX_HEATMAP_ROWS = 400
_MAX_HEATMAP_TICKS = 50
_MAX_LISTED_COLUMNS = 40
_MAX_PANEL_COUNT = 12
_MAX_BAR_COUNT = 10
_BAR_WIDTH = 0.4
_MAX_HORIZONTAL_TICK_CHARACTERS = 30
_BIN_COUNT = 25
_LOG_SCALE_RATIO = 30  # of the maximum to the median


def add_missingness_sections(page: Page, imputation: Imputation, draws: Sequence[Completion]) -> None:
    missing_mask = imputation.missing_mask
    page.add_heading("Missingness pattern")
    page.add_figure(
        _plot_missing_mask(missing_mask), "Missing values are dark. In a long table, each line averages several rows."
    )
    counts = count_missing_by_column(missing_mask)
    if counts.empty:
        return
    scope = f", for the top {_MAX_LISTED_COLUMNS} columns" if len(counts) > _MAX_LISTED_COLUMNS else ""
    page.add_text(f"Missing values by column{scope}:")
    page.add_table(_format_fractions(counts[:_MAX_LISTED_COLUMNS]))
    page.add_text("The most frequent patterns:")
    page.add_table(_format_fractions(count_missingness_patterns(missing_mask)))

    page.add_heading("Predictors of missingness")
    frame = imputation.values.frame
    group_column = imputation.model.group
    groups = encode_groups(frame[group_column]) if group_column in frame else np.arange(len(frame))
    predictors = find_missingness_predictors(frame, imputation.model.schema, missing_mask, groups)
    if predictors.empty:
        page.add_text("No column's missingness is significantly associated with an ordinary column.")
    else:
        page.add_text(
            "Missingness is significantly associated with these conditions, so a complete-case analysis may be biased."
        )
        page.add_table(_format_fractions(predictors))
    page.add_text(
        "The table cannot show whether missingness depends on the missing value itself (missing not at random). "
        f"Use {format_parameter('shift')} for a sensitivity analysis."
    )
    _add_distributions(page, imputation, draws)


def _format_fractions(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its floating-point columns as percentages."""
    return table.assign(**{name: table[name].map("{:.1%}".format) for name in table.select_dtypes(float)})


def _plot_missing_mask(missing_mask: pd.DataFrame) -> Figure:
    row_count, column_count = missing_mask.shape
    row_bins = np.arange(row_count) * min(_MAX_HEATMAP_ROWS, row_count) // row_count
    missing_fractions = missing_mask.groupby(row_bins).mean()
    figure, (panel,) = create_figure(panel_size=(9.2, 4.4))
    extent = (-0.5, column_count - 0.5, row_count + 0.5, 0.5)
    panel.imshow(missing_fractions, aspect="auto", cmap="Blues", vmin=0, interpolation="nearest", extent=extent)
    ticks = range(0, column_count, column_count // _MAX_HEATMAP_TICKS + 1)
    labels = [format_plot_label(missing_mask.columns[tick], max_length=22) for tick in ticks]
    panel.set_xticks(ticks, labels, rotation=90, fontsize=7)
    panel.set_ylabel("row")
    return figure


def _add_distributions(page: Page, imputation: Imputation, draws: Sequence[Completion]) -> None:
    """Compare the observed values of the most incomplete columns with `draws`, or else with the imputed values."""
    changes = imputation.completion.changes
    columns = imputation.model.schema.modeled_columns
    names = match_column_names([column.name for column in columns], imputation.source.column_names)
    column_by_name = {name: column for name, column in zip(names, columns, strict=True) if name in changes}
    plotted_names = sorted(column_by_name, key=lambda name: -len(changes[name]))[:_MAX_PANEL_COUNT]
    if not plotted_names:
        return
    label = "drawn" if draws else "imputed"
    completions = draws or [imputation.completion]
    figure, panels = create_figure(len(plotted_names), max_columns=3, panel_size=(3.1, 2.3))
    for panel, name in zip(panels, plotted_names, strict=True):
        column = column_by_name[name]
        # The empty slice keeps the concatenation valid if no completion has this column.
        imputed_values = pd.concat([changes[name][:0], *(completion.changes.get(name) for completion in completions)])
        observed_values = column.encode(imputation.values.frame[name])
        samples = {"observed": observed_values[~np.isnan(observed_values)], label: column.encode(imputed_values)}
        pooled_values = np.concatenate(list(samples.values()))
        levels = np.unique(pooled_values)
        if column.kind in CATEGORICAL_KINDS or len(levels) <= _MAX_BAR_COUNT:
            _plot_level_frequencies(panel, column, samples, levels[:_MAX_BAR_COUNT])
        else:
            _plot_histograms(panel, column, samples, pooled_values)
        panel.set_title(format_plot_label(name, max_length=30), fontsize=9)
        panel.tick_params(labelsize=7)
    panels[0].legend(frameon=False, fontsize=8)
    page.add_heading(f"Distributions of observed and {label} values")
    page.add_figure(figure, "Relative frequencies. They can rightly differ if missingness depends on other columns.")


def _plot_level_frequencies(panel: Axes, column: Column, samples: dict[str, np.ndarray], levels: np.ndarray) -> None:
    positions = np.arange(len(levels))
    for offset, (label, values) in zip((-_BAR_WIDTH / 2, _BAR_WIDTH / 2), samples.items(), strict=True):
        frequencies = (values[:, None] == levels).sum(axis=0) / max(len(values), 1)
        panel.bar(positions + offset, frequencies, _BAR_WIDTH, label=label)
    tick_labels = [
        f"{level:.4g}" if isinstance(level, float) else format_plot_label(level, max_length=12)
        for level in column.decode(levels)
    ]
    is_crowded = sum(map(len, tick_labels)) > _MAX_HORIZONTAL_TICK_CHARACTERS
    panel.set_xticks(positions, tick_labels, rotation=45 if is_crowded else 0)


def _plot_histograms(panel: Axes, column: Column, samples: dict[str, np.ndarray], pooled_values: np.ndarray) -> None:
    minimum = pooled_values.min()
    maximum = pooled_values.max()
    is_numeric = column.kind in NUMERIC_KINDS
    uses_log_scale = is_numeric and minimum > 0 and maximum > _LOG_SCALE_RATIO * np.median(pooled_values)
    create_edges = np.geomspace if uses_log_scale else np.linspace
    edges = create_edges(minimum, maximum, _BIN_COUNT + 1)
    decoded_edges = edges if is_numeric else column.decode(edges).to_numpy()
    for color, (label, values) in zip(COLORS, samples.items(), strict=False):
        counts, _ = np.histogram(values, edges)
        frequencies = counts / max(len(values), 1)
        panel.step(decoded_edges, np.append(frequencies, frequencies[-1]), where="post", color=color, label=label)
    if uses_log_scale:
        panel.set_xscale("log")
    panel.set_ylim(bottom=0)
