"""A generator of simulated formulation tables. No real table was used in it, and its rows are not real formulations.

It imitates published work. A source, such as an article, selects ingredients by role, often by modifying an earlier
source's formulation. It then varies a few amounts, substitutes alternatives or adds a dopant, while a filler or a
rescaling keeps the total constant.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

type Formulation = dict[int, float]  # amounts by ingredient index

BULK_ROLE = 0
ACTIVE_ROLE = 1
MAX_BASE_INGREDIENTS = 11


class Variation(IntEnum):
    """The ways in which the rows of a source differ."""

    SWEEP = 0  # one amount in steps, sometimes at the expense of another
    SUBSTITUTION = 1  # alternative ingredients for one role
    ADDITIVE = 2  # an additional ingredient
    NOISE = 3  # a region of compositions
    OTHER_BASE = 4  # some rows have another base formulation


@dataclass
class Domain:
    """The ingredients of one table, and the conventions of its sources."""

    roles: np.ndarray  # of each ingredient
    log_amount_means: np.ndarray
    log_amount_stds: np.ndarray  # between sources
    popularity: np.ndarray  # (topics, ingredients)
    mean_role_counts: np.ndarray  # the mean number of ingredients of each role in a formulation
    molar_ratio_probability: float  # that a source uses simple molar ratios
    filler_probability: float  # that one ingredient is the balance
    variation_probabilities: np.ndarray


@dataclass
class Source:
    domain: Domain
    topic: int
    uses_molar_ratios: bool
    rng: np.random.Generator

    def sample_ingredient(self, role: int, excluded: Formulation) -> int | None:
        """Return None if every ingredient of `role` is in `excluded`."""
        weights = self.domain.popularity[self.topic] * (self.domain.roles == role)
        weights[list(excluded)] = 0
        return int(self.rng.choice(len(weights), p=weights / weights.sum())) if weights.any() else None

    def sample_amount(self, ingredient: int) -> float:
        rng = self.rng
        if self.uses_molar_ratios:
            return 1.0 if rng.random() < 0.8 else float(rng.choice([0.1, 0.25, 0.3, 0.5, 0.5, 0.75, 1.5, 2]))
        log_amount = self.domain.log_amount_means[ingredient] + self.domain.log_amount_stds[ingredient] * rng.normal()
        significant_digits = rng.integers(1, 4)
        return float(f"{min(np.exp(log_amount), 0.9):.{significant_digits}g}")

    def sample_formulation(self) -> Formulation:
        formulation: Formulation = {}
        for role, mean_count in enumerate(self.domain.mean_role_counts):
            ingredient_count = int(mean_count + self.rng.random()) if mean_count != 1 else 1
            for _ in range(min(ingredient_count, MAX_BASE_INGREDIENTS - len(formulation))):
                ingredient = self.sample_ingredient(role, formulation)
                if ingredient is not None:
                    formulation[ingredient] = self.sample_amount(ingredient)
        return formulation

    def mutate_formulation(self, parent: Formulation) -> Formulation:
        """Replace some ingredients of `parent` within their roles, and perturb the amounts of the others."""
        rng = self.rng
        replacement_rate = rng.uniform(0, 0.4)
        log_amount_std = rng.choice([0, 0.1, 0.3, 0.6])
        if self.uses_molar_ratios:
            log_amount_std = 0.0
        formulation: Formulation = {}
        for ingredient, amount in parent.items():
            replacement = None
            if rng.random() < replacement_rate:
                replacement = self.sample_ingredient(self.domain.roles[ingredient], parent | formulation)
            if replacement is None:
                formulation[ingredient] = amount * np.exp(log_amount_std * rng.normal())
            else:
                formulation[replacement] = self.sample_amount(replacement)
        return formulation

    def sample_rows(self, base: Formulation, row_count: int) -> np.ndarray:
        """Return fractions of shape (rows, ingredients): variations of `base`."""
        rng = self.rng
        roles = self.domain.roles
        amounts = np.zeros((row_count, len(roles)))
        amounts[:, list(base)] = list(base.values())
        filler = max(base, key=lambda ingredient: base[ingredient] + 10 * (roles[ingredient] == BULK_ROLE))
        uses_filler = not self.uses_molar_ratios and rng.random() < self.domain.filler_probability
        non_filler_sum = sum(base.values()) - base[filler]
        if uses_filler and non_filler_sum < 0.95:
            amounts[:, filler] = 1 - non_filler_sum
        total = amounts[0].sum()
        variable_ingredients = [ingredient for ingredient in base if ingredient != filler or not uses_filler]
        used = dict(base)

        for variation in rng.choice(len(Variation), rng.integers(1, 4), p=self.domain.variation_probabilities):
            levels = np.linspace(rng.choice([0, 0.25, 0.5, 0.8]), rng.choice([1, 1.2, 1.5, 2, 3]), rng.integers(2, 7))
            factors = rng.choice(levels, row_count) if rng.random() < 0.5 else np.resize(levels, row_count)
            ingredient = rng.choice(variable_ingredients or [filler])
            match variation:
                case Variation.SWEEP:
                    self._sweep_amount(amounts, ingredient, factors, base)
                case Variation.SUBSTITUTION:
                    self._substitute_ingredient(amounts, ingredient, factors, used)
                case Variation.ADDITIVE:
                    self._add_ingredient(amounts, factors, used)
                case Variation.NOISE if not self.uses_molar_ratios:
                    log_stds = rng.choice([0.02, 0.1, 0.3, 0.6]) * (rng.random(len(roles)) < rng.choice([0.5, 1]))
                    amounts *= np.exp(log_stds * rng.normal(size=amounts.shape))
                case Variation.OTHER_BASE:
                    other_base = self.mutate_formulation(base)
                    row_mask = rng.random(row_count) < 0.4
                    amounts[row_mask] = 0
                    amounts[np.ix_(row_mask, list(other_base))] = list(other_base.values())

        if uses_filler:
            balance = total - amounts.sum(axis=1) + amounts[:, filler]
            amounts[:, filler] = np.where((balance > 0.02) & (amounts[:, filler] > 0), balance, amounts[:, filler])
        amounts[amounts.sum(axis=1) == 0, filler] = 1
        return amounts / amounts.sum(axis=1, keepdims=True)

    def _sweep_amount(self, amounts: np.ndarray, ingredient: int, factors: np.ndarray, base: Formulation) -> None:
        original = amounts[:, ingredient].copy()
        amounts[:, ingredient] *= factors
        if self.rng.random() < 0.3 and (compensating := self.rng.choice(list(base))) != ingredient:
            amounts[:, compensating] = np.maximum(amounts[:, compensating] + original - amounts[:, ingredient], 0)

    def _substitute_ingredient(
        self, amounts: np.ndarray, ingredient: int, factors: np.ndarray, used: Formulation
    ) -> None:
        rng = self.rng
        row_count = len(amounts)
        role_amounts = amounts[:, ingredient].copy()
        amounts[:, ingredient] = 0
        alternatives = [ingredient]
        for _ in range(rng.integers(1, 4)):
            alternative = self.sample_ingredient(self.domain.roles[ingredient], used)
            if alternative is not None:
                alternatives.append(alternative)
                used[alternative] = 0
        if rng.random() < 0.6:
            role_amounts *= np.maximum(factors, 0.5)
        # Some rows blend two alternatives.
        blend_weights = rng.choice([1, 1, 1, 0.5], row_count) if rng.random() < 0.4 else np.ones(row_count)
        for weights in (blend_weights, 1 - blend_weights):
            amounts[np.arange(row_count), rng.choice(alternatives, row_count)] += role_amounts * weights

    def _add_ingredient(self, amounts: np.ndarray, factors: np.ndarray, used: Formulation) -> None:
        rng = self.rng
        additive = self.sample_ingredient(rng.choice(self.domain.roles), used)
        if additive is not None:
            used[additive] = self.sample_amount(additive) * rng.choice([0.3, 1])
            row_mask = rng.random(len(amounts)) < rng.choice([0.3, 0.7, 1])
            amounts[:, additive] = used[additive] * factors * row_mask


def sample_domain(rng: np.random.Generator) -> Domain:
    molar_ratio_probability = rng.choice([0, 0.2, 0.9], p=[0.75, 0.05, 0.2])
    is_alloy = molar_ratio_probability > 0.5
    role_count = rng.integers(1, 4) if is_alloy else rng.integers(2, 8)
    is_dense = rng.random() < 0.08
    role_sizes = np.exp(rng.uniform(0, 1 if is_dense else 3.3, role_count)).astype(int)
    role_sizes[BULK_ROLE] += 2
    mean_role_counts = role_sizes * 0.95 if is_dense else rng.uniform(0.3, 1.3, role_count)
    mean_role_counts[BULK_ROLE] = max(mean_role_counts[BULK_ROLE], rng.uniform(1, 2))
    if is_alloy:
        role_sizes += 6
        mean_role_counts = mean_role_counts * rng.uniform(3.5, 5.5) / mean_role_counts.sum()
    min_log_amount = np.log(rng.choice([0.004, 0.004, 0.06]))
    role_log_means = np.append(np.log(0.45), rng.uniform(min_log_amount, np.log(0.3), role_count - 1))
    zipf_exponents = rng.uniform(0.6, 1.8, role_count)
    role_log_stds = rng.uniform(0.15, 0.8, role_count)
    if role_count > 2 and not is_dense and rng.random() < 0.6:
        # Nearly every source has its own active ingredient, at its own dose.
        role_sizes[ACTIVE_ROLE] = rng.integers(15, 90)
        mean_role_counts[ACTIVE_ROLE] = 1
        role_log_means[ACTIVE_ROLE] = rng.uniform(-3, -1)
        zipf_exponents[ACTIVE_ROLE] = 0.3
        role_log_stds[ACTIVE_ROLE] = 1.0
    roles = np.repeat(np.arange(role_count), role_sizes)
    ranks = np.concatenate([np.arange(1, size + 1) for size in role_sizes])
    topic_weights = rng.gamma(rng.choice([0.3, 1, 10]), size=(rng.integers(1, 7), len(roles))) + 1e-3
    return Domain(
        roles=roles,
        log_amount_means=role_log_means[roles] + role_log_stds[roles] * rng.normal(size=len(roles)),
        log_amount_stds=rng.uniform(0.25, 0.9) * rng.uniform(0.5, 1.5, len(roles)),
        popularity=topic_weights * ranks ** -zipf_exponents[roles],
        mean_role_counts=mean_role_counts,
        molar_ratio_probability=molar_ratio_probability,
        filler_probability=0.1 if is_alloy else rng.uniform(0.2, 1),
        variation_probabilities=rng.dirichlet([3, 1.5, 1.5, 1, 0.7]),
    )


def simulate_table(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return fractions of shape (rows, ingredients), and the index of each row's source."""
    domain = sample_domain(rng)
    source_count = int(np.exp(rng.uniform(np.log(15), np.log(300))))
    mean_extra_rows = rng.uniform(1.5, 10)
    copy_probability = rng.uniform(0, 0.8)
    unlisted_probability = rng.choice([0, 0, 0.05, 0.15])
    history: list[tuple[Source, Formulation]] = []
    blocks = []
    for _ in range(source_count):
        if history and rng.random() < copy_probability:
            source, parent = history[int(len(history) * rng.random() ** 2)]
            base = source.mutate_formulation(parent)
        else:
            topic = int(rng.integers(len(domain.popularity)))
            source = Source(domain, topic, bool(rng.random() < domain.molar_ratio_probability), rng)
            base = source.sample_formulation()
        history.append((source, base))
        fractions = source.sample_rows(base, row_count=1 + rng.poisson(rng.gamma(2.5, mean_extra_rows / 2.5)))
        # Some sources use an ingredient for which the table has no column.
        unlisted_fraction = (rng.random() < unlisted_probability) * np.exp(rng.uniform(-5, -0.7))
        blocks.append(fractions * (1 - unlisted_fraction))
    fractions = np.vstack(blocks).round(rng.choice([3, 4, 5, 5, 8]))
    return fractions[:, fractions.any(axis=0)], np.repeat(np.arange(source_count), [len(block) for block in blocks])


def simulate_missing_mask(used_mask: np.ndarray, sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of missing cells, from one missingness mechanism or sometimes two."""
    mechanisms = ["cells", "row amounts", "group columns", "group amounts", "all group amounts"]
    missing_mask = np.zeros_like(used_mask)
    for mechanism in rng.choice(mechanisms, rng.choice([1, 1, 2]), p=[0.22, 0.18, 0.2, 0.25, 0.15]):
        units = sources if "group" in mechanism else np.arange(len(used_mask))
        unit_count = units.max() + 1
        is_affected = (rng.random(unit_count) < rng.uniform(0.05, 0.3))[units, None]
        variates = rng.random((unit_count, used_mask.shape[1]))[units]
        match mechanism:
            case "cells":
                missing_mask |= variates < rng.uniform(0.01, 0.15)
            case "group columns":
                missing_mask |= is_affected & (variates < rng.uniform(0.1, 0.4))
            case "all group amounts":
                missing_mask |= is_affected & used_mask
            case _:
                missing_mask |= is_affected & used_mask & (variates < rng.uniform(0.25, 0.7))
    return missing_mask
