"""Every type that a model file stores, by its type tag, with its keys.

This table defines the current format. Any change to it, or to the names of a network's weights, needs a new
`FORMAT_VERSION` and a migration.
"""

TYPE_KEY = "type"

_KEYS_BY_TAG = {
    # Tables and layouts
    "column": "name kind levels step min_nonzero",
    "schema": "columns",
    "block_layout": "columns total",
    "multi_block_layout": "blocks totals synonyms",
    "formula_layout": "formula_column total",
    "long_layout": "id_column ingredient_column amount_column total aliases",
    "slot_layout": (
        "name_columns slot_amount_columns roles fixed_ingredients total continuation_style formulation_columns "
        "aliases detail_columns"
    ),
    # Imputer
    "group_variance_ratios": "column_index ratios",
    "compositions": "fractions covariates groups series holdout_units known_used_mask group_wide_mask",
    "composition_index": "compositions solves_by_subtraction",
    "composition_calibration": "stacking_weights scale_factors",
    "composition_networks": "shape candidate_count autoencoders fraction_network",
    "composition_model": "index base_estimators has_total calibration",
    "numeric_stacker": "weights error_quantiles",
    "category_calibrator": "frequencies temperature network_weight",
    "column_calibration": "numeric_stacker category_calibrators",
    "baseline_imputer": "centers training_rows is_format_1",
    "column_baseline": "numeric_imputer standardizer modes",
    "factor_model": "means loadings noise_variances",
    "gaussian_mixture": "config_index means precisions log_priors",
    "composition_regression": (
        "column_index ingredient_indices level_counts frequencies coefficients residual_variance min_target max_target"
    ),
    "column_model": (
        "scaler level_counts architecture network mixtures effective_row_count calibration factor_models regressions"
    ),
    "column_transforms": "asinh_scales ordinal_levels",
    "structural_missingness": "column_index condition_index level other_level",
    "support_range": "column_index condition_indices low high",
    "column_support": "scarce_indices structural_missingness ranges",
    "column_score": "column cells score error baseline_error coverage low high could_be_chance group_wide on_logs",
    "column_imputer": (
        "schema ranges transforms group model group_wide_calibration group_wide_indices group_constant_indices "
        "group_variance_ratios support scores new_group_scores user_bounds means_and_stds"
    ),
    "covariate_encoder": "schema scaler",
    "ingredient_score": "r2 r2_low r2_high r2_used rmse_used use_precision use_recall r2_unsolved r2_within_columns",
    "ingredient_validation": (
        "cells used_cells group scores coverage y_true y_pred solved_cells rounds new_group_scores"
    ),
    "composition_groups": "column names infers_families infers_use",
    "total_estimator": "ceiling knn_imputer",
    "ingredient_imputer": (
        "layout ingredients all_missing_mask min_amounts are_counts covariate_encoder total_estimator grouping "
        "is_closed model validation missingness_counts"
    ),
    "table_model": "method column_names layout schema group blanks_unused ingredient_imputer column_imputer",
    "imputer": "parameters has_feature_names model",
    # Preprocessing
    "standardizer": "center scale",
    "quantile_scaler": "standardizer quantiles",
    "dense_encoder": "numeric_indices center scale minimum maximum one_hot_columns one_hot_levels",
    "enriched_encoder": (
        "numeric_indices center scale minimum maximum one_hot_columns one_hot_levels indicator_columns ramp_columns "
        "ramp_starts ramp_ends"
    ),
    "sparse_encoder": "max_magnitude min_value density",
    "centering_encoder": "center jitter_std",
    # Inputs of the network estimators
    "molecule_inputs": "column_name descriptor_names bit_count",
    "composition_inputs": "layout ingredients blank",
    "chemistry_inputs": "composition molecules",
    "learning_curve": "label epochs training_losses validation_losses",
    # Predictors
    "probability_calibrator": "inverse_temperature offsets",
    "mean_predictor": "",
    "gaussian_process": "stored_indices center variances inverse_length_scales dual_coefficients",
    "ridge_regression": "coefficients intercept penalty",
    "random_forest": "roots children feature_indices thresholds values offset",
    "gradient_boosting": "roots children feature_indices thresholds values offset",
    # StackedClassifier and StackedRegressor
    "column_roles": (
        "numeric_indices categorical_indices ingredient_indices descriptor_indices fingerprint_indices total "
        "total_index"
    ),
    "applicability_domain": "roles stored_rows minimum maximum",
    "stack_settings": (
        "hidden activation batch_norm dropout noise noise_level loss epochs batch_size learning_rate weight_decay "
        "schedule validation_fraction mixed_precision pretrain_epochs pretrain_learning_rate finetune_noise "
        "label_smoothing members"
    ),
    "finetuned_classifier": "networks targets calibrators domain similarity_threshold",
    "classifier": "parameters has_feature_names schema chemistry table_encoder curves settings pretrained finetuned",
    "element_features": "atomic_fractions properties families",
    "regression_encoder": (
        "domain column_indices dense_encoder quantiles indicator_columns used_ingredient_indices element_features "
        "common_bit_indices"
    ),
    "target_scaler": "log_shift center std is_nonnegative min_z_score max_z_score",
    "target_estimators": "scaler predictors",
    "stacking_ensemble": (
        "scaler weights error_scale_coefficients lower_multiplier upper_multiplier out_of_distribution "
        "transition_similarities"
    ),
    "regressor": (
        "parameters has_feature_names schema chemistry table_encoder curves settings targets regression_encoder "
        "target_estimators networks ensembles similarity_threshold"
    ),
    "mixed_model": "classifier regressor",
    # Embedder
    "reconstruction_error": "row_count residual_squares total_squares",
    "embedder_settings": (
        "hidden activation batch_norm dropout noise noise_level loss epochs batch_size learning_rate weight_decay "
        "schedule validation_fraction mixed_precision dims"
    ),
    "embedder": (
        "parameters has_feature_names schema chemistry table_encoder curves settings encoder decoder reconstruction"
    ),
}
STORED_KEYS = {tag: frozenset(keys.split()) for tag, keys in _KEYS_BY_TAG.items()}
