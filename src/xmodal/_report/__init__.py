"""Self-contained HTML pages of an evaluation and of a comparison."""

from xmodal._report.page import require_libraries
from xmodal._report.pages import comparison_page, evaluation_page

__all__ = ["comparison_page", "evaluation_page", "require_libraries"]
