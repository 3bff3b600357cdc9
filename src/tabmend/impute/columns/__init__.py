"""Imputation of ordinary columns: the numbers, dates and categories outside the ingredient columns.

`model` stacks a denoising autoencoder, Gaussian mixtures and regressions. `masking` selects observed cells to hold out,
and `fitting` uses them to score the model and to calibrate its stacking weights and prediction intervals. `pipeline`
applies the fitted `ColumnImputer` to a table.
"""
