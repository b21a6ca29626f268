"""Reading paired features from the files that researchers keep them in."""

from xmodal.datasets._dataset import Dataset, Part
from xmodal.datasets._layout import Layout
from xmodal.datasets._load import load

__all__ = ["Dataset", "Layout", "Part", "load"]
