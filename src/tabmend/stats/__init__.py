"""Statistics that several features share: folds, cross-fitting, metrics, resampling, stacking and neighbors."""
