"""The methods that the MDLL and MPDL papers compare with. They work like every other model."""

from xmodal._models.cca import CCA
from xmodal.baselines._bilinear import Bilinear
from xmodal.baselines._cdl import CDL
from xmodal.baselines._cfa import CFA
from xmodal.baselines._cmlssh import CMLSSH
from xmodal.baselines._cvh import CVH
from xmodal.baselines._eigentransform import Eigentransform
from xmodal.baselines._jdl import JDL
from xmodal.baselines._lcfs import LCFS
from xmodal.baselines._lcmh import LCMH
from xmodal.baselines._lgcfl import LGCFL
from xmodal.baselines._mlcca import MLCCA
from xmodal.baselines._msae import MSAE
from xmodal.baselines._pls import PLS
from xmodal.baselines._scdl import SCDL
from xmodal.baselines._scm import SCM

__all__ = [
    "CCA",
    "CDL",
    "CFA",
    "CMLSSH",
    "CVH",
    "JDL",
    "LCFS",
    "LCMH",
    "LGCFL",
    "MLCCA",
    "MSAE",
    "PLS",
    "SCDL",
    "SCM",
    "Bilinear",
    "Eigentransform",
]
