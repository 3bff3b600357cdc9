"""A prediction interval for the score on a table's real missing values, from the errors on masked cells."""

import numpy as np

INTERVAL_QUANTILES = (0.05, 0.95)  # of every 90% interval that imputation reports

# With fewer masked cells or independent units, a score would be mostly noise, and none is reported.
MIN_SCORED_CELLS = 15
MIN_SCORED_UNITS = 4
_RESAMPLE_COUNT = 500
# Errors are heavy-tailed, so a few units seldom include the worst case. Each resampled error, and each resample's sum,
# is multiplied by log-normal noise. Its standard deviation is one of these over the root of the number of its units.
_EVENT_NOISE_SCALE = 2.0
_RESAMPLE_NOISE_SCALE = 0.5
_WEIGHT_BATCH_SIZE = 2_000_000


def compute_score_interval(
    errors: np.ndarray,
    baseline_errors: np.ndarray,
    units: np.ndarray,
    candidates: np.ndarray,
    scales: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the 90% interval of 1 - error / baseline error over the real events, with the shape (methods, 2).

    An event is a set of cells that are missing together. `errors` (methods, masked events) and `baseline_errors` are
    sums of squares, and `units` gives each masked event's group or row. `candidates` (real events, k) lists the masked
    events that can represent each real one, and `scales` the factors on their errors.

    Each resample gives the units Bayesian bootstrap weights, for the sampling error of the validation. It then draws
    one candidate for each real event, for the sampling error of the real missing values.
    """
    unique_units, unit_indices = np.unique(units, return_inverse=True)
    unit_count = len(unique_units)
    event_indices = np.arange(len(candidates))
    candidate_units = unit_indices[candidates]
    distinct_unit_counts = 1 + np.count_nonzero(np.diff(np.sort(candidate_units, axis=1)), axis=1)
    min_baseline_error = 1e-12 * baseline_errors.mean() + 1e-300
    batch_count = _RESAMPLE_COUNT * candidates.size // _WEIGHT_BATCH_SIZE + 1
    scores = []
    for batch in np.array_split(np.arange(_RESAMPLE_COUNT), batch_count):
        unit_weights = rng.standard_exponential((len(batch), unit_count), np.float32)
        cumulative_weights = unit_weights[:, candidate_units].cumsum(axis=2)
        thresholds = rng.random((len(batch), len(candidates), 1), np.float32) * cumulative_weights[..., -1:]
        drawn_positions = (cumulative_weights < thresholds).sum(axis=2)
        drawn_events = candidates[event_indices, drawn_positions]
        drawn_scales = scales[event_indices, drawn_positions]
        baseline_sums = np.maximum((baseline_errors[drawn_events] * drawn_scales).sum(axis=1), min_baseline_error)
        event_noise = _sample_log_normal(_EVENT_NOISE_SCALE / np.sqrt(distinct_unit_counts), drawn_scales.shape, rng)
        resample_noise = _sample_log_normal(_RESAMPLE_NOISE_SCALE / np.sqrt(unit_count), (len(batch), 1), rng)
        error_sums = (errors[:, drawn_events] * (drawn_scales * event_noise * resample_noise)).sum(axis=2)
        scores.append(1 - error_sums / baseline_sums)
    return np.quantile(np.hstack(scores), INTERVAL_QUANTILES, axis=1).T


def _sample_log_normal(sigma: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return np.exp(sigma * rng.standard_normal(shape))
