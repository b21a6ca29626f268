"""Whole rankings, the measures taken from them, and their report.

Terms used throughout this package:

- A *cost* is a score turned so that lower is better. It orders a gallery as the metric does.
- A *hit* is a relevant item, and a *miss* an irrelevant one.
- A *cut* is the rank k at which a measure of the top k stops.
- A *run* is a stretch of adjacent gallery items that have the same label set.
- An item's *grade* is the number of labels that it shares with the query.
"""
