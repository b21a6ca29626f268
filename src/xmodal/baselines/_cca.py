"""Where pickles from 0.1.0 look for `CCA`."""

from xmodal._models.cca import CCA as CCA
