"""The figure of learning curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from tabmend.features.trainer import LearningCurve
from tabmend.report.page import create_figure


def plot_learning_curves(curves: Sequence[LearningCurve], validation_name: str) -> Figure:
    """Plot each curve in its own panel. The legend calls the rows that were not trained on `validation_name`."""
    panel_size = (5.2, 3.4) if len(curves) == 1 else (2.7, 2.3)
    figure, panels = create_figure(len(curves), max_columns=4, panel_size=panel_size)
    for panel, curve in zip(panels, curves, strict=True):
        panel.plot(curve.epochs, curve.training_losses, label="training rows, with noise")
        if not np.isnan(curve.validation_losses).all():
            panel.plot(curve.epochs, curve.validation_losses, label=f"{validation_name} rows, no noise")
        panel.set(xlabel="Epoch", ylabel="Loss")
        panel.set_title(curve.label, fontsize="medium")
    panels[-1].legend(frameon=False, fontsize="small")
    return figure
