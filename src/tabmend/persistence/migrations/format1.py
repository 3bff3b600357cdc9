"""Migration from model format 1 to 2. Each added key gets the value that reproduces the results of format 1."""

import math

import numpy as np

from tabmend.persistence.container import State

_MAX_GRADES = 7
_OLD_CELL_FEATURE_COUNT = 22
_NEW_CELL_FEATURE_COUNT = 85
_ADDED_PAIR_FEATURE_COUNT = 2
_ADDED_LAYER_SHAPES = {
    "digest.0": (96, 48),
    "digest.2": (48, 96),
    "series.propose": (3, 96),
    "series.absorb": (48, 100),
    "series.adopt": (1, 48),
}


def migrate_format_1(state: State, kind: str) -> State:
    """Return `state` in format 2."""
    state = state | {"schema": _migrate_schema(state["schema"])}
    if kind == "Imputer":
        return _migrate_imputer(state)
    state["chemistry"] = {"recipes": None, "molecules": []}
    if "targets" in state:
        state |= {"targets": _migrate_schema(state["targets"]), "domain": None, "least_tested": 0.0}
    return state


def _migrate_schema(columns: list[State]) -> list[State]:
    return [column | {"lowest": None} for column in columns]


def _migrate_layout(layout: State | None) -> State | None:
    return layout | {"aliases": {}} if layout and "ingredient" in layout else layout


def _migrate_imputer(state: State) -> State:
    is_network = state["method"] == "dae"
    return state | {
        "group": None,
        "layout": _migrate_layout(state["layout"]),
        "ingredients": state["ingredients"] and _migrate_ingredient_imputer(state["ingredients"], is_network),
        "columns": state["columns"] and _migrate_column_imputer(state["columns"], is_network),
    }


def _migrate_baseline(state: State | None) -> State | None:
    return state and state | {"is_format_1": True}


def _migrate_column_imputer(state: State, is_network: bool) -> State:
    model = state["model"]
    if is_network:
        model["blends"] = {"numbers": model.pop("number_blend"), "levels": model.pop("level_blends")}
        model |= {"factors": [], "regressions": []}
    else:
        model["plain"] = _migrate_baseline(model["plain"])
    column_count = len(state["schema"])
    added_score_keys = {
        "low": math.nan,
        "high": math.nan,
        "could_be_chance": False,
        "group_wide": 0.0,
        "on_logs": False,
    }
    return state | {
        "schema": _migrate_schema(state["schema"]),
        "shapes": {"units": np.full(column_count, np.nan), "grades": np.full((column_count, _MAX_GRADES), np.nan)},
        "group": None,
        "group_blends": None,
        "group_wide": [],
        "constants": [],
        "group_ratios": [],
        "support": {"scarce": [], "absences": [], "reaches": []},
        "scores": [score | added_score_keys for score in state["scores"]],
        "new_group_scores": [],
        "limits": None,
        "typical": None,
    }


def _migrate_ingredient_imputer(state: State, is_network: bool) -> State:
    has_total = state["layout"]["total"] is not None
    return state | {
        "layout": _migrate_layout(state["layout"]),
        "lowest": np.full(len(state["ingredients"]), np.nan),
        "are_counts": False,
        "context": state["context"] | {"schema": _migrate_schema(state["context"]["schema"])},
        "totals": state["totals"] | {"by_neighbours": _migrate_baseline(state["totals"]["by_neighbours"])},
        "sources": {"column": None, "names": [], "infers_families": False, "infers_names": False},
        "closes": False,
        "model": _migrate_networks(state["model"], has_total) if is_network else _migrate_baseline(state["model"]),
        "check": state["check"] and _migrate_validation(state["check"]),
        "losses": {},
    }


def _migrate_validation(state: State) -> State:
    added_score_keys = {"r2_unsolved": math.nan, "r2_within_columns": math.nan}
    scores = {method: score | added_score_keys for method, score in state["scores"].items()}
    return state | {"scores": scores, "solved_cells": 0, "rounds": 1, "new_group_scores": {}}


def _migrate_networks(state: State, has_total: bool) -> State:
    """Return an ensemble of one member, with every training row in a group of its own and no calibration."""
    fractions = state["recipes"]["shares"]
    row_indices = np.arange(fractions["shape"][0])
    empty_mask = np.zeros(len(fractions["data"]), dtype=bool)
    compositions = state["recipes"] | {
        "groups": row_indices,
        "series": row_indices,
        "units": row_indices,
        "named": empty_mask,
        "group_wide": empty_mask,
    }
    cell_rows = np.repeat(row_indices, np.diff(fractions["indptr"]))
    used_counts = np.bincount(cell_rows[~np.isnan(fractions["data"])], minlength=len(row_indices))
    ingredient_count = state["shape"]["ingredients"]
    input_weights = state["autoencoders"]["weights.0"]
    member = {
        "shape": state["shape"],
        "slots": int(min(max(8, 0.8 * np.quantile(used_counts, 0.95)), ingredient_count)),
        "autoencoders": state["autoencoders"] | {"named": np.zeros_like(input_weights[:, :ingredient_count])},
        "network": _migrate_fraction_network(state["arbiter"]),
    }
    return {
        "index": {"recipes": compositions, "subtracts": False},
        "members": [member],
        "has_total": has_total,
        "calibration": {"weights": np.tile([1.0, 0.0, 0.0, 0.0], (2, 1)), "stretches": np.ones(2)},
    }


def _migrate_fraction_network(weights: State) -> State:
    """Give zero weight to the inputs, outputs and layers that format 1 lacked."""
    for layer, shape in _ADDED_LAYER_SHAPES.items():
        weights[f"{layer}.weight"] = np.zeros(shape, np.float32)
        weights[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    cell_weights, neighbor_weights = np.split(weights.pop("read.0.weight"), [_OLD_CELL_FEATURE_COUNT], axis=1)
    cell_bias = weights.pop("read.0.bias")
    return weights | {
        "kernels.0.weight": np.pad(weights["kernels.0.weight"], ((0, 0), (0, _ADDED_PAIR_FEATURE_COUNT))),
        "read_gaps.weight": np.pad(cell_weights, ((0, 0), (0, _NEW_CELL_FEATURE_COUNT - _OLD_CELL_FEATURE_COUNT))),
        "read_gaps.bias": cell_bias,
        "read_votes.weight": neighbor_weights,
        "guess.weight": np.pad(weights["guess.weight"], ((0, 1), (0, 0))),
        "guess.bias": np.pad(weights["guess.bias"], (0, 1)),
    }
