"""All of NUS-WIDE, from the official files: ``python examples/nuswide.py FOLDER``.

FOLDER holds Groundtruth, ConceptsList, Low_Level_Features and NUS_WID_Tags, zipped or unpacked.
"""

import sys

import xmodal as xm

data = xm.datasets.load(sys.argv[1], split="official")
print(data)
train, test = data.train, data.test

model = xm.MDLL().fit(train.views, train.labels)
print(f"{model.n_iter_} rounds; {model.n_unlabelled_:,} images with no label were left out")
xm.save(model, "nuswide.xmodal")

print(
    xm.evaluate(
        model,
        test.views,
        test.labels,
        gallery=train.views,
        gallery_labels=train.labels,
        directions="cross",
    )
)
