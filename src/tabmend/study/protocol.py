"""The evaluation protocols: masking cells, the inputs that a method receives, and scoring its predictions."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tabmend.core.errors import ParameterError
from tabmend.core.seeds import create_rng
from tabmend.stats.metrics import compute_mae, compute_r2, compute_rmse
from tabmend.study.table import Scaling, StudyTable

SCORE_NAMES = ("r2", "rmse", "mae", "r2_unscaled")
_MIN_MASKED_COUNT = 2


@dataclass(frozen=True)
class Procedure:
    """The settings that all runs of a study share.

    Parameters
    ----------
    protocol
        "held-out" withholds the scored cells from every method. "paper" trains on them, as the original code does.
    noise_std
        The standard deviation of the Gaussian noise on a network's scaled input.
    precision
        "auto" uses bfloat16 where the hardware supports it, and "float32" never does.
    """

    protocol: Literal["held-out", "paper"] = "held-out"
    noise_std: float = 0.1
    precision: Literal["auto", "float32"] = "auto"

    def __post_init__(self) -> None:
        if self.protocol not in ("held-out", "paper"):
            raise ParameterError("protocol", self.protocol, "held-out or paper")
        if not 0 <= self.noise_std <= 1:
            raise ParameterError("noise_std", self.noise_std, "in [0, 1], the range of the scaled values")
        if self.precision not in ("auto", "float32"):
            raise ParameterError("precision", self.precision, "auto or float32")

    @property
    def label(self) -> str:
        """What the scores measure. Every table and figure shows this label."""
        return "held-out cells" if self.protocol == "held-out" else "training fit (paper protocol)"


@dataclass(frozen=True, eq=False)
class Case:
    """The input of a method for one mask. Under the held-out protocol, nothing in it depends on the masked values.

    Parameters
    ----------
    missingness, seed, procedure
        The arguments of `hide_cells`.
    hidden
        The boolean mask of the cells to impute, of shape (rows, ingredients).
    gappy
        The amounts, with NaN where they are masked or missing.
    scaling
        The transform from amounts to a network's inputs.
    targets
        The scaled amounts that a network may be trained on, with NaN elsewhere.
    total
        The row total: one number, one for each row, or None.
    """

    missingness: float
    seed: int
    procedure: Procedure
    hidden: np.ndarray = field(repr=False)
    gappy: np.ndarray = field(repr=False)
    scaling: Scaling = field(repr=False)
    targets: np.ndarray = field(repr=False)
    total: float | np.ndarray | None = field(repr=False)

    def get_masking_probabilities(self) -> np.ndarray:
        """Return the probability of each cell to be masked, and so to enter the loss, in one epoch."""
        if self.procedure.protocol == "paper":
            return self.hidden.astype(np.float32)
        return ~np.isnan(self.targets) * np.float32(self.missingness)

    def get_zero_filled(self) -> np.ndarray:
        """Return the scaled amounts, with zeros in the masked and the missing cells."""
        return np.nan_to_num(self.scaling.scale(self.gappy)).astype(np.float32)

    def get_base_input(self) -> np.ndarray:
        """Return the input before any per-epoch corruption. The paper's protocol adds one fixed draw of noise."""
        inputs = self.get_zero_filled()
        return self._add_noise(inputs, "study table") if self.procedure.protocol == "paper" else inputs

    def get_evaluation_input(self) -> np.ndarray:
        """Return a network's input for scoring. The paper's protocol adds a second draw of noise."""
        inputs = self.get_base_input()
        return self._add_noise(inputs, "study scoring") if self.procedure.protocol == "paper" else inputs

    def _add_noise(self, inputs: np.ndarray, purpose: str) -> np.ndarray:
        noise = create_rng(self.seed, purpose).standard_normal(inputs.shape, np.float32)
        return np.clip(inputs + np.float32(self.procedure.noise_std) * noise, 0, 1)

    def unscale_predictions(self, y_scaled: np.ndarray) -> np.ndarray:
        """Convert scaled predictions for the masked cells, along the last axis, to the table's units."""
        return self.scaling.unscale(y_scaled, np.flatnonzero(self.hidden) % self.hidden.shape[1])


def draw_mask(table: StudyTable, missingness: float, seed: int) -> np.ndarray:
    """Return the mask of the cells to score. It depends on which cells are observed, and never on their values."""
    observed_mask = ~np.isnan(table.amounts)
    mask = (np.random.default_rng(seed).random(observed_mask.shape) < missingness) & observed_mask
    if mask.sum() < _MIN_MASKED_COUNT:
        expected = (
            f"high enough to mask {_MIN_MASKED_COUNT} of the {observed_mask.sum():,} observed cells "
            f"(with seed {seed} it masks {mask.sum()})"
        )
        raise ParameterError("missingness", missingness, expected)
    return mask


def hide_cells(table: StudyTable, missingness: float, seed: int, procedure: Procedure | None = None) -> Case:
    """Mask cells completely at random, and fit the scaling to the cells that the protocol allows.

    Parameters
    ----------
    table
        The result of `load_table`.
    missingness
        The probability with which each cell is masked, such as 0.05.
    seed
        The seed of the mask.
    procedure
        By default, the held-out protocol.
    """
    procedure = procedure or Procedure()
    mask = draw_mask(table, missingness, seed)
    masked_amounts = np.where(mask, np.nan, table.amounts)
    training_amounts = table.amounts if procedure.protocol == "paper" else masked_amounts
    scaling = Scaling.fit(training_amounts)
    return Case(
        missingness=missingness,
        seed=seed,
        procedure=procedure,
        hidden=mask,
        gappy=masked_amounts,
        scaling=scaling,
        targets=scaling.scale(training_amounts).astype(np.float32),
        total=table.total,
    )


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true values of one mask's cells, in row-major order. Only scoring uses them."""

    row_indices: np.ndarray
    column_indices: np.ndarray
    y_true: np.ndarray
    scaling: Scaling  # of the whole table, so that all masks and both protocols are scored on one scale

    @classmethod
    def from_table(cls, table: StudyTable, mask: np.ndarray) -> GroundTruth:
        row_indices, column_indices = np.nonzero(mask)
        return cls(row_indices, column_indices, table.amounts[mask], table.scaling)

    def scale_values(self, values: np.ndarray) -> np.ndarray:
        return self.scaling.scale(values, self.column_indices)

    def score(self, y_pred: np.ndarray) -> dict[str, float]:
        """Return a value for each of SCORE_NAMES."""
        y_true_scaled = self.scale_values(self.y_true)
        y_pred_scaled = self.scale_values(y_pred)
        return {
            "r2": compute_r2(y_true_scaled, y_pred_scaled),
            "rmse": compute_rmse(y_true_scaled, y_pred_scaled),
            "mae": compute_mae(y_true_scaled, y_pred_scaled),
            "r2_unscaled": compute_r2(self.y_true, y_pred),
        }


def evaluate(table: StudyTable, case: Case, predicted: np.ndarray) -> dict[str, float]:
    """Return R², RMSE and MAE on the masked cells with columns scaled to [0, 1], and R² in the table's units.

    Parameters
    ----------
    table, case
        The unmasked table, and the result of `hide_cells` for it.
    predicted
        A value for each masked cell, in row-major order and in the table's units.
    """
    return GroundTruth.from_table(table, case.hidden).score(predicted)
