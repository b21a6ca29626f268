"""Whole rankings, the measures taken from them, and their report."""
