"""Migration from model format 3 to 4, which adds a type tag to every record and renames keys."""

from collections.abc import Callable
from typing import Any

from tabmend.persistence.container import State
from tabmend.persistence.migrations.format3_names import RENAMED_KEYS, RENAMED_WEIGHTS

# A type tag, or a function that migrates the value. A list under a tag is a list of records.
type _Child = str | Callable[[Any], Any]

_KIND_TAGS = {
    "Imputer": "imputer",
    "Embedder": "embedder",
    "StackedClassifier": "classifier",
    "StackedRegressor": "regressor",
    "MixedModel": "mixed_model",
}


def migrate_format_3(state: State, kind: str) -> State:
    """Return `state` in format 4."""
    return _migrate_record(state, _KIND_TAGS[kind])


def _migrate_record(state: State, tag: str) -> State:
    state = _RESTRUCTURINGS.get(tag, dict)(state)
    children = _CHILDREN.get(tag, {})
    renamed_keys = RENAMED_KEYS.get(tag, {})
    migrated = {renamed_keys.get(key, key): _migrate_child(value, children.get(key)) for key, value in state.items()}
    return {"type": tag} | migrated


def _migrate_child(value: Any, child: _Child | None) -> Any:
    if value is None or child is None:
        return value
    if not isinstance(child, str):
        return child(value)
    return (
        [_migrate_record(item, child) for item in value] if isinstance(value, list) else _migrate_record(value, child)
    )


def _nest_keys(state: State, key: str, nested_keys: list[str]) -> State:
    """Move `nested_keys` into a record under `key`, which is None if `state` has none of them."""
    nested = {name: state.pop(name) for name in nested_keys if name in state}
    return state | {key: nested or None}


def _select_by_key(tag_by_key: dict[str, str]) -> _Child:
    """Format 3 has no type tags, but each member of a union has a key that the others lack."""
    return lambda state: _migrate_record(state, tag_by_key[min(tag_by_key.keys() & state.keys())])


def _rename_weights(network: str) -> _Child:
    names = RENAMED_WEIGHTS.get(network, {})
    return lambda weights: {
        ".".join(names.get(part, part) for part in name.split(".")): array for name, array in weights.items()
    }


def _migrate_schema(columns: list[State]) -> State:
    return _migrate_record({"columns": columns}, "schema")


def _migrate_encoder(state: State) -> State:
    tag = {"ready": "centering"}.get(state["kind"], state["kind"])
    return _migrate_record(state["arrays"], f"{tag}_encoder")


def _migrate_scores(scores: State) -> State:
    return {method: _migrate_record(score, "ingredient_score") for method, score in scores.items()}


def _migrate_predictors(state: State) -> State:
    return {
        "Gaussian process": _migrate_record(state["process"], "gaussian_process"),
        "forest": _migrate_record(state["forest"], "random_forest"),
        "boosting": _migrate_record(state["boosting"], "gradient_boosting"),
        "linear model": _migrate_record(state["linear"], "ridge_regression"),
        "mean": _migrate_record({}, "mean_predictor"),
    }


_RESTRUCTURINGS: dict[str, Callable[[State], State]] = {
    "imputer": lambda state: _nest_keys(state, "model", [key for key in state if key not in ("parameters", "named")]),
    "classifier": lambda state: _nest_keys(
        state, "finetuned", ["members", "targets", "calibrations", "domain", "least_tested"]
    ),
    "regressor": lambda state: state.pop("members") | state,
    "quantile_scaler": lambda state: _nest_keys(state, "standardizer", ["centres", "spreads"]),
    "column_baseline": lambda state: _nest_keys(state, "standardizer", ["centres", "spreads"]),
    "target_estimators": lambda state: _nest_keys(state, "predictors", ["process", "forest", "boosting", "linear"]),
}
_LAYOUT = _select_by_key(
    {
        "columns": "block_layout",
        "blocks": "multi_block_layout",
        "formula": "formula_layout",
        "ingredient": "long_layout",
        "slot_columns": "slot_layout",
    }
)
_NETWORK_ESTIMATOR: dict[str, _Child] = {
    "schema": _migrate_schema,
    "chemistry": "chemistry_inputs",
    "features": _migrate_encoder,
    "curves": "learning_curve",
}
# For each type, the keys of format 3 that hold further records or network weights.
_CHILDREN: dict[str, dict[str, _Child]] = {
    "schema": {"columns": "column"},
    "imputer": {"model": "table_model"},
    "table_model": {
        "layout": _LAYOUT,
        "schema": _migrate_schema,
        "ingredients": "ingredient_imputer",
        "columns": "column_imputer",
    },
    "ingredient_imputer": {
        "layout": _LAYOUT,
        "context": "covariate_encoder",
        "totals": "total_estimator",
        "sources": "composition_groups",
        "model": _select_by_key({"index": "composition_model", "centres": "baseline_imputer"}),
        "check": "ingredient_validation",
    },
    "covariate_encoder": {"schema": _migrate_schema, "scaling": "quantile_scaler"},
    "total_estimator": {"by_neighbours": "baseline_imputer"},
    "composition_model": {
        "index": "composition_index",
        "members": "composition_networks",
        "calibration": "composition_calibration",
    },
    "composition_index": {"recipes": "compositions"},
    "composition_networks": {
        "autoencoders": _rename_weights("composition_autoencoders"),
        "network": _rename_weights("fraction_network"),
    },
    "ingredient_validation": {"scores": _migrate_scores, "new_group_scores": _migrate_scores},
    "column_imputer": {
        "schema": _migrate_schema,
        "shapes": "column_transforms",
        "model": _select_by_key({"network": "column_model", "plain": "column_baseline"}),
        "group_blends": "column_calibration",
        "group_ratios": "group_variance_ratios",
        "support": "column_support",
        "scores": "column_score",
        "new_group_scores": "column_score",
    },
    "column_model": {
        "scaling": "quantile_scaler",
        "network": _rename_weights("column_autoencoder"),
        "mixtures": "gaussian_mixture",
        "blends": "column_calibration",
        "factors": "factor_model",
        "regressions": "composition_regression",
    },
    "column_calibration": {"numbers": "numeric_stacker", "levels": "category_calibrator"},
    "column_baseline": {"plain": "baseline_imputer", "standardizer": "standardizer"},
    "quantile_scaler": {"standardizer": "standardizer"},
    "column_support": {"absences": "structural_missingness", "reaches": "support_range"},
    "chemistry_inputs": {"recipes": "composition_inputs", "molecules": "molecule_inputs"},
    "composition_inputs": {"layout": _LAYOUT},
    "embedder": _NETWORK_ESTIMATOR | {"settings": "embedder_settings", "reconstruction": "reconstruction_error"},
    "classifier": _NETWORK_ESTIMATOR | {"settings": "stack_settings", "finetuned": "finetuned_classifier"},
    "finetuned_classifier": {
        "targets": "column",
        "calibrations": "probability_calibrator",
        "domain": "applicability_domain",
    },
    "regressor": _NETWORK_ESTIMATOR
    | {
        "settings": "stack_settings",
        "design": "regression_encoder",
        "helpers": "target_estimators",
        "blends": "stacking_ensemble",
    },
    "regression_encoder": {
        "domain": "applicability_domain",
        "scaling": "dense_encoder",
        "elements": "element_features",
    },
    "applicability_domain": {"roles": "column_roles"},
    "target_estimators": {"scale": "target_scaler", "predictors": _migrate_predictors},
    "stacking_ensemble": {"scale": "target_scaler", "unlike": "stacking_ensemble"},
    "mixed_model": {"classifier": "classifier", "regressor": "regressor"},
}
