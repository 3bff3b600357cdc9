"""Numba kernels that condition a Gaussian mixture on the observed cells of each row.

For a component with mean m and precision P, put the row's missing cells M at their means, and let g = -P (x - m) be the
gradient of the log density there. Then the conditional mean is m[M] + P[M, M]⁻¹ g[M], and the conditional covariance is
P[M, M]⁻¹. So each row needs the Cholesky factor of its missing block only.

Shapes use d for the columns and K for the components. The components are the last, contiguous axis, so that every inner
loop over `k` compiles to vector instructions.
"""

import numpy as np

from tabmend.core.kernels import jit_inline, jit_vector_kernel

# A component is skipped if its responsibility for a row is below this fraction of the largest one.
_MIN_RELATIVE_RESPONSIBILITY = 0.01


@jit_vector_kernel
def accumulate_conditional_moments(
    rows: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    log_priors: np.ndarray,
    inverse_temperature: float,
    moments: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Add each missing cell's conditional mean and second moment to `moments` (2, rows, d).

    `rows` is (rows, d) with NaN for missing values, `means` is (d, K), and `precisions` is (d, d, K). `log_priors` (K)
    includes half of each precision's log determinant. Unless `statistics` (K, d + 1, d + 1) is empty, it receives the
    sufficient statistics of the E step: the weighted outer products of the completed rows, with a 1 appended.
    """
    column_count, component_count = means.shape
    # Flattened, so that a wide table with few components has long inner loops too.
    flat_precisions = precisions.reshape(column_count, column_count * component_count)
    weighted_means = precisions * means.reshape(column_count, 1, component_count)
    mean_terms = weighted_means.reshape(column_count, column_count * component_count)
    gradient_at_zero = mean_terms.sum(axis=0)
    flat_gradient = np.empty(column_count * component_count, np.float32)
    gradient = flat_gradient.reshape(column_count, component_count)
    cholesky = np.empty((column_count, column_count, component_count), np.float32)
    # Holds the negative squared Mahalanobis distances, and then the unnormalized responsibilities.
    component_scores = np.empty(component_count, np.float32)
    root_determinants = np.empty(component_count)
    missing_indices = np.empty(column_count, np.int64)
    completed_row = np.empty(column_count + 1)
    inverse_cholesky = np.empty((column_count, column_count))
    for row_index in range(len(rows)):
        missing_count = _compute_gradient(
            rows[row_index], flat_precisions, mean_terms, gradient_at_zero, flat_gradient, missing_indices
        )
        for k in range(component_count):
            component_scores[k] = 0
            root_determinants[k] = 1
        for a in range(column_count):
            value = rows[row_index, a]
            if not np.isnan(value):
                for k in range(component_count):
                    component_scores[k] += gradient[a, k] * (value - means[a, k])
        _solve_missing_block(
            missing_indices[:missing_count], precisions, cholesky, gradient, component_scores, root_determinants
        )
        score_sum = _compute_responsibilities(log_priors, inverse_temperature, root_determinants, component_scores)

        completed_row[:column_count] = rows[row_index]
        completed_row[column_count] = 1
        for k in range(component_count):
            if component_scores[k] == 0:
                continue
            weight = component_scores[k] / score_sum
            for a in range(missing_count):
                for b in range(a + 1):
                    entry = 1.0 if a == b else 0.0
                    for c in range(b, a):
                        entry -= cholesky[a, c, k] * inverse_cholesky[c, b]
                    inverse_cholesky[a, b] = entry * cholesky[a, a, k]
                    moments[1, row_index, missing_indices[b]] += weight * inverse_cholesky[a, b] ** 2
                column_index = missing_indices[a]
                completed_row[column_index] = means[column_index, k] + gradient[column_index, k]
                moments[0, row_index, column_index] += weight * completed_row[column_index]
                moments[1, row_index, column_index] += weight * completed_row[column_index] ** 2
            if len(statistics):
                _add_statistics(completed_row, missing_indices[:missing_count], inverse_cholesky, weight, statistics[k])


@jit_inline
def _compute_gradient(
    row: np.ndarray,
    flat_precisions: np.ndarray,
    mean_terms: np.ndarray,
    gradient_at_zero: np.ndarray,
    flat_gradient: np.ndarray,
    missing_indices: np.ndarray,
) -> int:
    """Set `flat_gradient` for `row`, list its missing columns in `missing_indices`, and return their count."""
    missing_count = 0
    for j in range(len(flat_gradient)):
        flat_gradient[j] = gradient_at_zero[j]
    for a in range(len(row)):
        value = row[a]
        if np.isnan(value):
            missing_indices[missing_count] = a
            missing_count += 1
            for j in range(len(flat_gradient)):
                flat_gradient[j] -= mean_terms[a, j]
        else:
            for j in range(len(flat_gradient)):
                flat_gradient[j] -= value * flat_precisions[a, j]
    return missing_count


@jit_inline
def _solve_missing_block(
    missing_indices: np.ndarray,
    precisions: np.ndarray,
    cholesky: np.ndarray,
    gradient: np.ndarray,
    component_scores: np.ndarray,
    root_determinants: np.ndarray,
) -> None:
    """Replace g[M] in `gradient` by P[M, M]⁻¹ g[M], and marginalize the missing cells out of `component_scores`.

    `cholesky` receives the Cholesky factor of P[M, M] with its diagonal inverted, and `root_determinants` is multiplied
    by det(P[M, M]) ** -0.5.
    """
    component_count = len(component_scores)
    # Factorization and forward substitution
    for a in range(len(missing_indices)):
        solution = gradient[missing_indices[a]]
        for b in range(a + 1):
            entry = cholesky[a, b]
            precision = precisions[missing_indices[a], missing_indices[b]]
            for k in range(component_count):
                entry[k] = precision[k]
            for c in range(b):
                for k in range(component_count):
                    entry[k] -= cholesky[a, c, k] * cholesky[b, c, k]
            if b < a:
                earlier_solution = gradient[missing_indices[b]]
                for k in range(component_count):
                    entry[k] *= cholesky[b, b, k]
                for k in range(component_count):
                    solution[k] -= entry[k] * earlier_solution[k]
        diagonal = cholesky[a, a]
        for k in range(component_count):
            diagonal[k] = np.float32(1) / np.sqrt(max(diagonal[k], np.float32(1e-6)))
        for k in range(component_count):
            solution[k] *= diagonal[k]
            component_scores[k] += solution[k] * solution[k]
            root_determinants[k] *= diagonal[k]
    # Back substitution
    for a in range(len(missing_indices) - 1, -1, -1):
        solution = gradient[missing_indices[a]]
        for b in range(a + 1, len(missing_indices)):
            later_solution = gradient[missing_indices[b]]
            for k in range(component_count):
                solution[k] -= cholesky[b, a, k] * later_solution[k]
        for k in range(component_count):
            solution[k] *= cholesky[a, a, k]


@jit_inline
def _compute_responsibilities(
    log_priors: np.ndarray, inverse_temperature: float, root_determinants: np.ndarray, scores: np.ndarray
) -> float:
    """Replace `scores` by the components' unnormalized responsibilities, and return their sum."""
    max_score = -np.inf
    score_sum = 0.0
    for k in range(len(scores)):
        scores[k] = inverse_temperature * (log_priors[k] + 0.5 * scores[k] + np.log(root_determinants[k] + 1e-300))
        max_score = max(max_score, scores[k])
    for k in range(len(scores)):
        scores[k] = np.exp(scores[k] - max_score) if scores[k] - max_score > np.log(_MIN_RELATIVE_RESPONSIBILITY) else 0
        score_sum += scores[k]
    return score_sum


@jit_inline
def _add_statistics(
    completed_row: np.ndarray,
    missing_indices: np.ndarray,
    inverse_cholesky: np.ndarray,
    weight: float,
    statistics: np.ndarray,
) -> None:
    """Add the row's outer product, and its missing cells' covariance `inverse_cholesky.T @ inverse_cholesky`."""
    for a in range(len(completed_row)):
        for b in range(len(completed_row)):
            statistics[a, b] += weight * completed_row[a] * completed_row[b]
    for b in range(len(missing_indices)):
        for c in range(len(missing_indices)):
            covariance = 0.0
            for a in range(max(b, c), len(missing_indices)):
                covariance += inverse_cholesky[a, b] * inverse_cholesky[a, c]
            statistics[missing_indices[b], missing_indices[c]] += weight * covariance
