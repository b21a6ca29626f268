"""Numerical methods on validated arrays. They know nothing of estimators or files."""
