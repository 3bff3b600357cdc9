"""Scalers and encoders, which learn their parameters from training rows only."""
