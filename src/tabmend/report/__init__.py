"""Figures and HTML pages, drawn from plain result objects."""
