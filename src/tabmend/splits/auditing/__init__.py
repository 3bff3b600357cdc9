"""Measuring the leakage and the balance of any split."""
