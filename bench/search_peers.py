"""Other libraries' approximate indexes, each in several builds, for rows of length 1.

A build is made once and kept in a folder. It becomes a function ``(probes, depth)`` that returns
two functions, for one query and for a batch, which give the rows of the top 10. `probes` is the
number of inverted lists read (for HNSW, its ``efSearch``), and `depth` that of the candidates that
are scored again.
"""

from functools import partial

import numpy as np

K = 10


def faiss_index(path, gallery, sample, factory):
    import faiss

    faiss.omp_set_num_threads(1)
    if not path.exists():
        index = faiss.index_factory(gallery.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
        rows = np.random.default_rng(0).permutation(len(gallery))[:80_000]
        index.train(gallery[rows])
        index.add(gallery)
        faiss.write_index(index, str(path))
    index = faiss.read_index(str(path))

    def with_effort(probes, depth):
        if "HNSW" in factory:
            index.hnsw.efSearch = probes
        else:
            faiss.extract_index_ivf(index.base_index).nprobe = probes
            index.k_factor = depth / K
        return (
            lambda query: index.search(query[None], K)[1][0],
            lambda queries: index.search(queries, K)[1],
        )

    return with_effort


def scann_index(path, gallery, sample, leaves, block, soar=None):
    from scann import scann_ops_pybind as scann

    if not path.exists():
        builder = scann.builder(gallery, K, "dot_product").set_n_training_threads(1)
        builder.tree(leaves, 100, spherical=True, quantize_centroids=True, soar_lambda=soar)
        builder.score_ah(block, anisotropic_quantization_threshold=0.2, training_sample_size=40_000)
        built = builder.reorder(100).build()
        path.mkdir()
        built.serialize(str(path))
    index = scann.load_searcher(str(path))
    return lambda probes, depth: (
        lambda query: index.search(query, K, depth, probes)[0],
        lambda queries: index.search_batched(queries, K, depth, probes)[0],
    )


def lorann_index(path, gallery, sample, clusters, width, bits, trained=False):
    from lorann import LorannIndex

    if not path.exists():
        built = LorannIndex(gallery, clusters, width, bits)
        built.build(n_threads=1, training_queries=sample if trained else None)
        built.save(str(path))
    index = LorannIndex.load(str(path))
    return lambda probes, depth: 2 * (lambda q: index.search(q, K, probes, depth, n_threads=1),)


def faiss_builds(*factories):
    return {factory: partial(faiss_index, factory=factory) for factory in factories}


def scann_builds(*shapes):
    return {
        f"{leaves:,} leaves, {block} values a block{', SOAR' * soar}": partial(
            scann_index, leaves=leaves, block=block, soar=soar or None
        )
        for leaves, block, soar in shapes
    }


def lorann_builds(*shapes):
    return {
        f"{clusters:,} clusters, {width} values, {bits} bits{', sample' * trained}": partial(
            lorann_index, clusters=clusters, width=width, bits=bits, trained=trained
        )
        for clusters, width, bits, trained in shapes
    }


#: Set → peer → the name of a build → the function that makes it.
PEERS = {
    "clip": {
        "faiss fast scan": faiss_builds(
            "IVF1024,PQ256x4fs,RFlat",
            "IVF2048,PQ256x4fs,Refine(SQfp16)",
            "IVF2048,PQ256x4fsr,Refine(SQfp16)",
            "IVF1024,PQ128x4fsr,Refine(SQfp16)",
        ),
        "ScaNN": scann_builds((2000, 2, 0)),
        "LoRANN": lorann_builds((1024, 256, 4, 0), (1024, 384, 8, 0), (512, 512, 4, 1)),
        "faiss HNSW": faiss_builds("HNSW32,SQfp16"),
    },
    "siglip": {
        "faiss fast scan": faiss_builds(
            "IVF2048,PQ128x4fs,Refine(SQfp16)", "IVF2048,PQ128x4fsr,Refine(SQfp16)"
        ),
        "ScaNN": scann_builds((2000, 2, 0)),
    },
}
