"""Cross-modal retrieval: learn from paired features, then query one kind with the other."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xmodal._moved import install_stand_ins as _install_stand_ins
from xmodal._registry import CLASSES as _CLASSES

if TYPE_CHECKING:
    from xmodal import baselines as baselines
    from xmodal import datasets as datasets
    from xmodal import encoders as encoders
    from xmodal import metrics as metrics
    from xmodal import plot as plot
    from xmodal._collection import Collection as Collection
    from xmodal._comparison import compare as compare
    from xmodal._core.partial import Partial as Partial
    from xmodal._core.repeated import Repeated as Repeated
    from xmodal._core.views import Views as Views
    from xmodal._evaluation.evaluate import evaluate as evaluate
    from xmodal._models.adapter import Adapter as Adapter
    from xmodal._models.auto import AutoModel as AutoModel
    from xmodal._models.base import Model as Model
    from xmodal._models.binary_codes import BinaryCodes as BinaryCodes
    from xmodal._models.contrastive import Contrastive as Contrastive
    from xmodal._models.hub_corrected import HubCorrected as HubCorrected
    from xmodal._models.kernel_map import KernelMap as KernelMap
    from xmodal._models.lasso_codes import lasso_codes as lasso_codes
    from xmodal._models.mdll import MDLL as MDLL
    from xmodal._models.mpdl import MPDL as MPDL
    from xmodal._models.pipeline import ViewPipeline as ViewPipeline
    from xmodal._models.semantic_matching import SemanticMatching as SemanticMatching
    from xmodal._search.index import Index as Index
    from xmodal._storage import load as load
    from xmodal._storage import save as save

__version__ = "0.3.0"

# Names are imported on first use, so that the command line starts without scikit-learn or Numba.
_MODULES = ("baselines", "datasets", "encoders", "metrics", "plot")
_HOMES = {
    **{name: entry.module for name, entry in _CLASSES.items() if entry.module != "baselines"},
    "Collection": "_collection",
    "Model": "_models.base",
    "Partial": "_core.partial",
    "Repeated": "_core.repeated",
    "Views": "_core.views",
    "compare": "_comparison",
    "evaluate": "_evaluation.evaluate",
    "lasso_codes": "_models.lasso_codes",
    "load": "_storage",
    "save": "_storage",
}
__all__ = [*_HOMES, *_MODULES]

_install_stand_ins()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
