"""Joint inference for the rows of a series: a differentiable linear Gaussian model.

The rows of one article share most amounts, and each row's residual total is one linear equation in them. An amount is
modeled as a random effect of its ingredient in the series plus a deviation of the row. Both are Gaussian, with standard
deviations that the layer predicts. The posterior mean given the equations of all rows has a closed form, through which
gradients pass.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# The noise variance of an equation, relative to the residual total. It also keeps the system well conditioned.
_EQUATION_VARIANCE = 1e-3
_POSTERIOR_FEATURE_COUNT = 4


class SeriesLayer(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.prior_head = nn.Linear(2 * hidden_size, 3)
        self.hidden_update = nn.Linear(2 * hidden_size + _POSTERIOR_FEATURE_COUNT, hidden_size)
        self.gate = nn.Linear(hidden_size, 1)

    def forward(
        self,
        hidden: Tensor,
        use_probability: Tensor,
        proportion: Tensor,
        candidate_columns: Tensor,
        series: Tensor,
        residual_totals: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return `hidden` and `proportion`, updated for the rows whose `series` is not -1.

        `hidden` has the shape (rows, candidates, hidden size). `proportion` (rows, candidates) is the initial estimate,
        given that the ingredient is used.
        """
        rows = torch.nonzero(series >= 0)[:, 0]
        if not len(rows):
            return hidden, proportion
        inputs = (hidden, use_probability, proportion, candidate_columns, series, residual_totals)
        new_hidden, new_proportion = self._update_rows(*(tensor.index_select(0, rows) for tensor in inputs))
        return hidden.index_copy(0, rows, new_hidden), proportion.index_copy(0, rows, new_proportion)

    def _update_rows(
        self,
        hidden: Tensor,
        use_probability: Tensor,
        proportion: Tensor,
        candidate_columns: Tensor,
        series: Tensor,
        residual_totals: Tensor,
    ) -> tuple[Tensor, Tensor]:
        # One random effect for each ingredient of each series.
        keys = series[:, None] * (candidate_columns.max() + 2) + candidate_columns + 1
        distinct_keys, effect_indices = torch.unique(keys, return_inverse=True)
        effect_count = len(distinct_keys)

        def average_over_series(values: Tensor, weights: Tensor) -> Tensor:
            terms = torch.cat([values * weights, weights], -1).flatten(0, 1)
            sums = terms.new_zeros(effect_count, terms.shape[1]).index_add(0, effect_indices.flatten(), terms)
            return (sums[:, :-1] / sums[:, -1:]).index_select(0, effect_indices.flatten()).view_as(values)

        # The prior mean is an attention-weighted average of the rows' initial estimates.
        pooled_hidden = torch.cat([hidden, average_over_series(hidden, torch.ones_like(hidden[..., :1]))], -1)
        attention_logits, raw_effect_std, raw_row_std = self.prior_head(pooled_hidden).unbind(-1)
        normalized = proportion / ((use_probability * proportion).sum(1, keepdim=True) + 1e-3)
        fractions = (normalized.clamp(max=1) * residual_totals[:, None])[..., None]
        mean_fractions = average_over_series(fractions, attention_logits.clamp(-6, 6).exp()[..., None])[..., 0]
        prior = (mean_fractions / residual_totals[:, None]).clamp(1e-4, 20)
        effect_std = use_probability * prior.clamp(max=2) * functional.softplus(raw_effect_std)
        row_std = use_probability * prior.clamp(max=2) * functional.softplus(raw_row_std - 1)
        means = compute_posterior_means(use_probability * prior, effect_std, row_std, effect_indices, effect_count)
        posterior = means / (use_probability + 1e-3)

        log_update = (posterior.clamp(0.002, 2) / proportion.clamp(min=0.002)).log()
        prior_residual = 1 - (use_probability * prior).sum(1, keepdim=True).expand_as(prior).clamp(max=3)
        log_prior_ratio = (prior / normalized.clamp(min=1e-4)).log().clamp(-3, 3)
        posterior_features = torch.stack([log_update, log_prior_ratio, posterior.clamp(-1, 2), prior_residual], -1)
        hidden = hidden + functional.silu(self.hidden_update(torch.cat([pooled_hidden, posterior_features], -1)))
        return hidden, proportion * torch.exp(torch.sigmoid(self.gate(hidden))[..., 0] * log_update)


def compute_posterior_means(
    prior_means: Tensor, effect_std: Tensor, row_std: Tensor, effect_indices: Tensor, effect_count: int
) -> Tensor:
    """Return the expected proportions (rows, candidates), given that those of each row sum to 1.

    The model is `prior_means + effect_std * u[effect_indices] + row_std * e`, where u has `effect_count` entries, e has
    one per cell, and all are independent standard normal variables.
    """
    loadings = effect_std.new_zeros(len(effect_std), effect_count).scatter_add(1, effect_indices, effect_std)
    covariance = loadings @ loadings.T + torch.diag((row_std**2).sum(1) + _EQUATION_VARIANCE)
    dual_coefficients = torch.linalg.solve(covariance, 1 - prior_means.sum(1))
    effects = (dual_coefficients @ loadings).index_select(0, effect_indices.flatten()).view_as(prior_means)
    return prior_means + effect_std * effects + row_std**2 * dual_coefficients[:, None]
