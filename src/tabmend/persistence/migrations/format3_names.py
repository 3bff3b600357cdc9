"""The names that differ between model formats 3 and 4."""

# For each type tag: the key in format 3, and the key in format 4.
RENAMED_KEYS: dict[str, dict[str, str]] = {
    "standardizer": {"centres": "center", "spreads": "scale"},
    "quantile_scaler": {"knots": "quantiles"},
    "gaussian_process": {
        "rows": "stored_indices",
        "centre": "center",
        "factors": "inverse_length_scales",
        "coefficients": "dual_coefficients",
    },
    "random_forest": {"columns": "feature_indices"},
    "gradient_boosting": {"columns": "feature_indices"},
    "imputer": {"named": "has_feature_names"},
    "embedder": {"options": "parameters", "named": "has_feature_names"},
    "classifier": {"options": "parameters", "named": "has_feature_names"},
    "regressor": {"options": "parameters", "named": "has_feature_names"},
}
# For each network: a component of a weight's dotted name in format 3, and in format 4.
RENAMED_WEIGHTS: dict[str, dict[str, str]] = {}
