import numpy as np

import xmodal as xm


def test_search_builds_an_approximate_index_for_its_own_queries(xmodal):
    random = np.random.default_rng(0)
    image = random.standard_normal((1500, 8))
    text = image + random.standard_normal(image.shape)
    np.savez("many.npz", image=image, text=text)
    xm.save(model := xm.baselines.CCA(8).fit(xm.Views(image=image, text=text)), "many.xmodal")
    images, texts = model.transform([image, text])

    def found(options):
        answer = xmodal.json(f"search many.xmodal many.npz --from text --limit 50 {options}")
        return [[hit["id"] for hit in query["results"]] for query in answer["queries"]]

    index = xm.Index(images, model.metric, queries=texts)
    assert found("--approximate") == index.search(texts[:50])[1].tolist() != found("")
    index.target_recall = 0.6
    assert found("--target-recall 0.6") == index.search(texts[:50])[1].tolist()
    assert "--target-recall" in xmodal.error("search many.xmodal many.npz --target-recall 95")
