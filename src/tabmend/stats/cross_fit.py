"""Out-of-fold evaluation: no sample is predicted by a model or a calibration that was fitted to it."""

from collections.abc import Callable, Sequence

import numpy as np

from tabmend.core.progress import track_progress


def cross_fit[Fold, Result](evaluate_fold: Callable[[Fold], Result], folds: Sequence[Fold]) -> list[Result]:
    """Return `evaluate_fold(fold)` for each fold, which fits without the fold's test samples and predicts them.

    The folds run in order, because they share a random stream and each fit uses every core.
    """
    results = []
    with track_progress("Cross-validating", len(folds)) as advance:
        for fold in folds:
            results.append(evaluate_fold(fold))
            advance(1)
    return results


def cross_calibrate(units: np.ndarray, predict_half: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Predict the samples of every other unit with a calibration from the remaining units, and then the reverse.

    `predict_half(mask)` calibrates on the samples outside `mask`, and returns an array whose last axis has the samples
    inside it. The result has all samples on its last axis. So stacking weights and intervals can be fitted and scored
    on one fold, without nested folds.

    >>> y = np.array([1.0, 3.0, 10.0])
    >>> cross_calibrate(np.array([5, 5, 8]), lambda mask: np.full(mask.sum(), y[~mask].mean())).tolist()
    [10.0, 10.0, 2.0]
    """
    in_first_half = np.unique(units, return_inverse=True)[1] % 2 == 0
    first_predictions = predict_half(in_first_half)
    predictions = np.empty((*first_predictions.shape[:-1], len(units)))
    predictions[..., in_first_half] = first_predictions
    predictions[..., ~in_first_half] = predict_half(~in_first_half)
    return predictions
