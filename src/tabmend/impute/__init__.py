"""Imputation of missing values in ingredient columns (`formulations`) and in ordinary columns (`columns`)."""
