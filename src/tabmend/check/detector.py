"""The scikit-learn estimator for outlier rows and erroneous cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from tabmend.check.table_checker import OUTLIER_THRESHOLD, Inspection, TableChecker
from tabmend.core.errors import ParameterError
from tabmend.impute.estimator import TableEstimator
from tabmend.nn.devices import limit_cores


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, TableEstimator):
    """Detects outlier rows and erroneous cells in a pandas, polars or NumPy table, which may have missing values.

    As in scikit-learn, `score_samples` is lower for more anomalous rows, and `predict` returns -1 for an outlier.

    Parameters
    ----------
    contamination
        The fraction of the training rows that `predict` labels as outliers, in (0, 0.5]. With "auto", those are the
        rows that have a flagged cell or a score above 2.5 standard deviations.
    false_alarms
        The fraction of a clean table's rows that may get a flagged cell in their ordinary columns, in (0, 0.5]. It
        holds for any number of columns. A higher value detects more errors.
    real
        Values such as -999 that are real, and therefore never flagged. With "all", no value counts as a code for a
        missing value.
    columns, metadata_cols, total, long, slots, formula, alias, blank, types, ignore, random_state, device, n_jobs
        As for `Imputer`.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"temperature": np.random.default_rng(0).normal(37, 0.4, 40).round(1)})
    >>> table.loc[3, "temperature"] = 368
    >>> inspection = AnomalyDetector().fit_inspect(table)
    >>> inspection.cells[["row", "value", "expected", "cause"]].to_numpy().tolist()
    [[3, 368.0, 36.8, 'slipped decimal point']]
    """

    contamination: float | str = "auto"
    false_alarms: float = 0.01
    real: Sequence[float | str] | float | str = ()

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the detector to the table `X`. `y` is ignored."""
        self.fit_inspect(X)
        return self

    def fit_inspect(self, X: Any) -> Inspection:
        """Fit the detector to the table `X`, and return its inspection of `X`."""
        contamination = self.contamination
        if contamination != "auto" and (isinstance(contamination, str) or not 0 < contamination <= 0.5):
            raise ParameterError("contamination", contamination, '"auto" or in (0, 0.5]')
        if not 0 < self.false_alarms <= 0.5:
            raise ParameterError("false_alarms", self.false_alarms, "in (0, 0.5]")
        real = [str(value) for value in np.atleast_1d(self.real)]
        values, options = self._read_to_fit(X)
        with values.source.locate_errors(), limit_cores(self.n_jobs):
            self._checker, inspection = TableChecker.fit(values, options, self.false_alarms, real)
        if isinstance(contamination, str):
            self.offset_ = -OUTLIER_THRESHOLD
        else:
            self.offset_ = float(np.quantile(-inspection.scores, contamination))
        return inspection

    def inspect(self, X: Any) -> Inspection:
        """Return the row `scores` (higher is more anomalous), the flagged `cells` and a `repaired` copy of `X`."""
        check_is_fitted(self)
        source = self._convert_input(X, self._checker.column_names)
        with source.locate_errors(), limit_cores(self.n_jobs):
            return self._checker.inspect_table(source, self._resolve_blank_policy(source))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the negated outlier score of each row of `X`."""
        return -self.inspect(X).scores

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `score_samples(X) - offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each outlier row of `X`, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
