"""The methods that the MDLL and MPDL papers compare with, under the contract of every model."""

from xmodal.baselines._cca import CCA

__all__ = ["CCA"]
