"""Calibration of class probabilities by temperature scaling with class offsets."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tabmend.persistence.binding import stored_as

# Of the Gaussian priors on the log inverse temperature and on the offsets. Few validation rows change little.
_TEMPERATURE_PRECISION = 2.0
_OFFSET_PRECISION = 10.0
_PARAMETER_BOUNDS = (-5, 5)


@stored_as("probability_calibrator")
@dataclass(frozen=True)
class ProbabilityCalibrator:
    """Maps logits to `softmax(inverse_temperature * logits + offsets)`. The factor is positive, so ranks are kept."""

    inverse_temperature: float
    offsets: np.ndarray

    @classmethod
    def fit(cls, logits: np.ndarray, y_true: np.ndarray, log_priors: np.ndarray) -> ProbabilityCalibrator:
        """Return the maximum a posteriori estimate, from rows that the network was not trained on.

        `logits` is (rows, classes) and excludes `log_priors`. `y_true` has the class index of each row.
        """
        logits = logits.astype(float)
        one_hot = y_true[:, None] == np.arange(len(log_priors))
        precisions = np.r_[_TEMPERATURE_PRECISION, np.full(len(log_priors), _OFFSET_PRECISION)]

        # `parameters` is the log inverse temperature, followed by the offset of each class from its log prior.
        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled_logits = np.exp(parameters[0]) * logits
            log_probabilities = log_softmax(scaled_logits + log_priors + parameters[1:], axis=1)
            residuals = np.exp(log_probabilities) - one_hot
            gradient = np.r_[(residuals * scaled_logits).sum(), residuals.sum(axis=0)] + precisions * parameters
            return -log_probabilities[one_hot].sum() + precisions @ parameters**2 / 2, gradient

        initial = np.zeros(len(precisions))
        bounds = [_PARAMETER_BOUNDS] * len(initial)
        optimum = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(float(np.exp(optimum[0])), log_priors + optimum[1:])

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return (rows, classes) probabilities. Columns of `logits` beyond the number of classes are padding."""
        class_logits = logits[:, : len(self.offsets)].astype(float)
        return softmax(self.inverse_temperature * class_logits + self.offsets, axis=1)
