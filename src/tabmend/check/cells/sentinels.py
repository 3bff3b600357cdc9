"""A statistical test for sentinels: conventional codes such as -999 that were entered in place of a missing value."""

import numpy as np

from tabmend.check.cells.scales import estimate_resolution

_POSITIVE_CODES = [
    *(99, 98, 97, 88, 77, 99.9, 99.99),
    *(999, 998, 997, 888, 777, 999.9, 999.99),
    *(9998, 8888, 7777, 9999.9, 9999.99),
    *(10**digit_count - 1 for digit_count in range(4, 10)),
]
_NEGATIVE_CODES = [*(-code for code in _POSITIVE_CODES), -1, -7, -8, -9, -9.9, -9.99, -32768]
_CODES = np.array([*_POSITIVE_CODES, *_NEGATIVE_CODES], dtype=float)
_MIN_SAMPLE_SIZE = 5
_MIN_EVIDENCE = 7.0  # in log odds, for a table of one column
_TAIL_INDEX = 3  # of the power-law tail that is assumed for real values


def find_sentinel_codes(values: np.ndarray, column_count: int) -> np.ndarray:
    """Return the codes, present or not, that would be sentinels among `values` in a table of `column_count` columns."""
    code_mask = np.isin(values, _CODES)
    inliers = np.sort(values[~code_mask])
    if len(inliers) < _MIN_SAMPLE_SIZE:
        return _CODES[:0]
    resolution = estimate_resolution(inliers)
    below_mask = inliers[0] > _CODES
    distances = np.maximum(np.where(below_mask, inliers[0] - _CODES, _CODES - inliers[-1]), 0)
    tail_count = len(inliers) // 10 + 1
    tail_widths = np.where(below_mask, inliers[tail_count] - inliers[0], inliers[-1] - inliers[-1 - tail_count])
    tail_scales = tail_widths / np.log1p(tail_count) + resolution
    counts = np.maximum((values[code_mask, None] == _CODES).sum(axis=0), 1)
    # A real value rarely lies at such a distance, and each one that does would rarely equal the code exactly.
    distance_evidence = _TAIL_INDEX * np.log1p(distances / (_TAIL_INDEX * tail_scales))
    evidence = distance_evidence + counts * np.log1p(distances / resolution)
    return _CODES[
        _get_isolated_mask(inliers, distances, resolution) & (evidence > _MIN_EVIDENCE + np.log(column_count))
    ]


def is_possible_cap(codes: np.ndarray, inliers: np.ndarray) -> np.ndarray:
    """Return whether each code may be a cap on real values, as 99999 is on capital gains from 100 to 40,000."""
    positive = np.sort(inliers[inliers > 0])
    if not len(positive):
        return np.zeros(len(codes), dtype=bool)
    trim_count = len(positive) // 100
    dynamic_range = positive[-1 - trim_count] / positive[trim_count]
    return (codes > 0) & (codes < positive[-1] * dynamic_range**0.3)


def _get_isolated_mask(inliers: np.ndarray, distances: np.ndarray, resolution: float) -> np.ndarray:
    """Return the mask of the `_CODES` that are not a plausible end of the sorted `inliers`, as 99 is of percentages."""
    trim_count = len(inliers) // 100
    trimmed_range = inliers[-1 - trim_count] - inliers[trim_count]
    small_mask = np.abs(_CODES) < 100
    far_mask = distances > np.where(small_mask, 3, 1) * max(trimmed_range, resolution)
    wrong_sign_mask = (inliers[trim_count] >= 0) & (distances > resolution)
    # The factors of a designed experiment are coded symmetrically, as -1 and 1.
    symmetric_mask = small_mask & (-inliers[-1] == _CODES)
    # A positive code is never used below a column's real values.
    return np.where(_CODES < 0, (far_mask | wrong_sign_mask) & ~symmetric_mask, far_mask & (inliers[-1] < _CODES))
