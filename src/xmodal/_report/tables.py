"""Tables of an evaluation, from its ``to_dict(details=True)``."""

from typing import Any

from xmodal._core.text import label_name

Cells = tuple[list[str], list[list[Any]]]
_AT_K = {"map": "MAP", "precision": "precision", "recall": "recall", "ndcg": "NDCG"}


def score_table(results: dict[str, Any], percent: bool) -> Cells:
    """MAP and chance in each direction and, where queries have pairs, how well those are found."""
    header = ["query", "gallery", "MAP", "chance", "queries", "nothing relevant"]
    cuts = next((list(d["pair_recall"]) for d in results["directions"] if "pair_recall" in d), [])
    header += [f"pair R@{cut}" for cut in cuts] + ["pair's median rank"] * bool(cuts)
    rows = []
    for d in results["directions"]:
        row = [d["query"], d["gallery"], d["map"], d["chance"]]
        row += [f"{d['n_queries']:,}", f"{d['n_skipped']:,}"]
        if "pair_recall" in d:
            row += [f"{100 * r:.1f}%" if percent else r for r in d["pair_recall"].values()]
            row.append(f"{d['median_rank']:,g}")
        rows.append(row + [None] * (len(header) - len(row)))
    return header, rows


def cut_table(results: dict[str, Any]) -> Cells:
    """The metrics of the top k, with a row for each direction and k."""
    rows = [
        [d["query"], d["gallery"], int(cut), *(d[f"{key}_at_k"][cut] for key in _AT_K)]
        for d in results["directions"]
        for cut in d.get("map_at_k", ())
    ]
    return ["query", "gallery", "k", *(f"{name}@k" for name in _AT_K.values())], rows


def label_table(results: dict[str, Any], names: dict[int, str] | None) -> Cells:
    """MAP by label, with a column for each direction between views."""
    shown = [d for d in results["directions"] if d["query"] != d["gallery"]]
    called = {str(key): name for key, name in (names or {}).items()}
    rows = [
        [label_name(label, called), *(d["map_by_label"].get(label) for d in shown)]
        for label in shown[0]["map_by_label"]
    ]
    return ["label", *(f"{d['query']} → {d['gallery']}" for d in shown)], rows
