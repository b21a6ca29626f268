"""Several models on the same splits, with the same tuning, side by side."""

from xmodal._comparison.run import compare

__all__ = ["compare"]
