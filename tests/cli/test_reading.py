"""The reader's advice is given as options, and fit remembers them."""

import numpy as np
import pandas as pd

from tests.samples import captioned


def test_an_encoding_and_an_owner(xmodal):
    photos, captions, owner = captioned()
    frame = pd.DataFrame(photos[owner]).add_prefix("img_")
    frame = frame.join(pd.DataFrame(captions).add_prefix("txt_"))
    frame["scène"] = np.char.add("café ", owner.astype(str))
    frame.to_csv("a.csv", index=False, encoding="cp1252")
    assert "--encoding cp1252" in xmodal.error("fit a.csv --model cca -o model")
    xmodal("fit a.csv --encoding cp1252 --owner scène --split 10 --model cca -o model")
    assert xmodal.json("evaluate model a.csv")["directions"][1]["n_gallery"] == 10
    assert (
        "owner of each row of img: column scène of a.csv" in xmodal("evaluate model a.csv").stderr
    )
