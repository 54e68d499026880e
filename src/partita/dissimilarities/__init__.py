"""Measures as formulas, and the spaces that evaluate them."""
