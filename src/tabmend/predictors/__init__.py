"""Regression models of one numeric target, behind the `Predictor` interface."""
