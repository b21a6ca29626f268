"""Approximate search: an inverted-file index (IVF) of product codes, built for its queries.

1. `space` maps items and queries so that products keep their order, and a squared error in an
   item is the expected squared error in its scores.
2. `quantizer` clusters the items there into inverted lists, and codes what the centroid leaves of
   each in 4 bits per subspace. `segment` files the codes.
3. A search (``_ext/ivf_search.h``) predicts the mean and the spread of each list's scores, and
   scans the lists that may hold one of the best. It scores exactly the items whose estimate may.
4. `calibration` measures, on queries that the space has not seen, how many standard deviations
   "may" must mean for a recall.
"""
