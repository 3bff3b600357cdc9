"""Molecules and elements. This is the only package that imports RDKit."""
