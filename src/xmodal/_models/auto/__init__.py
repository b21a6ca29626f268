"""`AutoModel` and its search. Pickles from 0.1.0 look for the class here."""

from xmodal._models.auto.model import AutoModel as AutoModel
