"""The one table of the classes that can be saved, with their names on the command line.

A key is the name that files know a class by, so it never changes, though the class may move.
"""

from typing import Any, NamedTuple, TypeAlias

Grid: TypeAlias = dict[str, list[Any]]


class ClassEntry(NamedTuple):
    """A class's module within xmodal, its names for --model, and what `compare` tries for it.

    A name that ends in "-published" stands for `as_published`. A grid lists the likeliest gains
    first.
    """

    module: str
    commands: str = ""
    grid: Grid | None = None


_SCALED: Grid = {"standardize": [False, True, "soft"]}
_RIDGE: Grid = {"ridge": [1.0, 0.1, 10.0]}
_SIZE: Grid = {"n_components": [16, 64, 8, 128, 4]}
_WEIGHTED: Grid = _RIDGE | {"weighting": [0.25, 0.75]}
_REGRESSION: Grid = {"max_iter": [1, 15], "alpha": [0.01, 0.003, 0.03], **_SCALED}
_ATOMS: Grid = {"n_components": [16, 64, 8], "standardize": [False], "alpha": [0.005, 0.08]}
_MDLL: Grid = _WEIGHTED | {"sigma": [10.0, 1.0], "mu": [1.0]}
_MPDL: Grid = {"n_components": [16, 64, 8], "gamma": [2.0, 0.1], "alpha": [0.3], "beta": [0.0, 0.3]}
_LOSS: Grid = {"label_weight": [1.0, 0.1], "temperature": [0.15, 0.04]}
_CONTRASTIVE: Grid = _LOSS | {"hidden": [1024], "dropout": [0.3], "n_components": [64]}
_SEMANTIC: Grid = _RIDGE | {"discount": [0.25, 1.0]} | _SCALED
_LCMH: Grid = {"n_clusters": [30, 100], "sigma": [0.1, 0.5], "n_neighbors": [3], **_SCALED}
_CMLSSH: Grid = {"n_components": [32, 8, 64], "n_directions": [1, 8], **_SCALED}
_MSAE: Grid = {"n_components": [32, 8], "alpha": [0.01, 1.0], "n_hidden": [32], **_SCALED}

CLASSES = {
    "AutoModel": ClassEntry("_models.auto", "auto"),
    "Contrastive": ClassEntry("_models.contrastive", "contrastive", _CONTRASTIVE),
    "MDLL": ClassEntry("_models.mdll", "mdll mdll-published", _MDLL),
    "MPDL": ClassEntry("_models.mpdl", "mpdl mpdl-published", _MPDL),
    "SemanticMatching": ClassEntry("_models.semantic_matching", "semantic", _SEMANTIC),
    "Adapter": ClassEntry("_models.adapter"),
    "HubCorrected": ClassEntry("_models.hub_corrected"),
    "ViewPipeline": ClassEntry("_models.pipeline"),
    "BinaryCodes": ClassEntry("_models.binary_codes"),
    "KernelMap": ClassEntry("_models.kernel_map"),
    "Index": ClassEntry("_search.index"),
    "CCA": ClassEntry("baselines", "cca", {"weighting": [1.0, 3.0]} | _RIDGE | _SCALED),
    "PLS": ClassEntry("baselines", "pls", _SIZE | {"mode": ["regression"]} | _SCALED),
    "CFA": ClassEntry("baselines", "cfa", _SIZE | _SCALED),
    "Bilinear": ClassEntry("baselines", "bilinear", _SIZE | {"coupling": [100.0, 1.0]} | _SCALED),
    "MLCCA": ClassEntry("baselines", "mlcca", _WEIGHTED | {"sigma": [32.0, 1.0]}),
    "LCFS": ClassEntry("baselines", "lcfs", _REGRESSION | {"beta": [0.1, 0.001]}),
    "LGCFL": ClassEntry("baselines", "lgcfl", _REGRESSION),
    "SCM": ClassEntry("baselines", "scm", _SIZE | _RIDGE | _SCALED),
    "CVH": ClassEntry("baselines", "cvh", {"n_components": [8, 4, 32, 64]} | _RIDGE | _SCALED),
    "LCMH": ClassEntry("baselines", "lcmh", _LCMH),
    "CMLSSH": ClassEntry("baselines", "cmlssh", _CMLSSH),
    "MSAE": ClassEntry("baselines", "msae", _MSAE),
    "JDL": ClassEntry("baselines", "jdl", _ATOMS | {"l2": [0.3, 30.0]}),
    "SCDL": ClassEntry("baselines", "scdl", _ATOMS | {"gamma": [3.0, 1.0]}),
    "CDL": ClassEntry("baselines", "cdl", _ATOMS | {"gamma": [3.0, 1.0]}),
    "Eigentransform": ClassEntry("baselines", "eigentransform", _SIZE | _SCALED),
}
COMMANDS = {word: name for name, entry in CLASSES.items() for word in entry.commands.split()}
GRIDS = {name: entry.grid for name, entry in CLASSES.items() if entry.grid}
