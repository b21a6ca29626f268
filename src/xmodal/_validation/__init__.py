"""Validation on held-out items: the folds, their scores, and whether a gain is real."""
