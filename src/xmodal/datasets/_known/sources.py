"""Where the public data sets come from, for the errors about files that are missing."""

import re
from pathlib import Path

WIKIPEDIA = (
    "Get the Wikipedia features and lists of Rasiwasia et al. from the Statistical Visual "
    "Computing Lab, UC San Diego: http://www.svcl.ucsd.edu/projects/crossmodal/"
)
NUS_WIDE = (
    "Get NUS-WIDE (Groundtruth, ConceptsList, Low_Level_Features and NUS_WID_Tags) from Chua et "
    "al. at the National University of Singapore: "
    "https://lms.comp.nus.edu.sg/wp-content/uploads/2019/research/nuswide/NUS-WIDE.html"
)
VOC = (
    "Get the VOC 2007 features (train.mat, test.mat and voc.mat) from Sung Ju Hwang and Kristen "
    "Grauman, University of Texas at Austin."
)
_BY_NAME = {
    "wiki": WIKIPEDIA,
    r"nus[-_ ]?wide|\bnus\b": NUS_WIDE,
    r"voc(?!ab)|pascal": VOC,
    "cufs|cuhk": "Get the photos and sketches of CUFS from Wang and Tang at the Chinese "
    "University of Hong Kong: http://mmlab.ie.cuhk.edu.hk/archive/facesketch.html",
}


def where_to_get(path: Path) -> str:
    """Advice, with a space before it, if the path is named after a public data set."""
    found = (text for name, text in _BY_NAME.items() if re.search(name, path.name, re.I))
    return f" {next(found, '')}".rstrip()
