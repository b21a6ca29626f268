"""Pictures of results and models. They need xmodal's [plot] extra.

Each function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

from xmodal.plot._history import convergence, pacing
from xmodal.plot._results import top_results
from xmodal.plot._scores import map_by_label, precision_recall
from xmodal.plot._space import label_similarity, shared_space

__all__ = [
    "convergence",
    "label_similarity",
    "map_by_label",
    "pacing",
    "precision_recall",
    "shared_space",
    "top_results",
]
