"""Typed values, ranges, sorting and listing."""

import datetime as dt
import json
import operator
import unicodedata

import numpy as np
import pandas as pd
import pytest

import xmodal as xm
from xmodal._collection import read_where

pytestmark = pytest.mark.usefixtures("encoded")


def of(values, names=None):
    """A collection with one column, x. An item's id is its row."""
    collection, names = xm.Collection("c"), names or range(len(values))
    collection.add_features(names, np.ones((len(values), 2)), metadata=[{"x": v} for v in values])
    return collection


def rows(collection, *arguments, **keywords):
    return [int(hit.id) for hit in collection.search(*arguments, **keywords)]


@pytest.mark.parametrize(
    ("values", "condition", "expected"),
    [
        (["2020.0", "2020", 2020.0, "2021"], 2020, [0, 1, 2]),
        (["2020.0", "2021"], "2020", [0]),
        (["Pikachu", "PIKACHU ", "Eevee"], "pikachu", [0, 1]),
        (["1987.1", "1987.10", "007", "7"], ["1987.10", "007"], [1, 2]),
        (["2.50", "2.5", "3"], 2.5, [0, 1]),
        (["07", "08"], "7", [0]),
        (["12345678901234567891", "12345678901234567892"], 12345678901234567892, [1]),
        ([True, "TRUE", False], True, [0, 1]),
        ([pd.Timestamp("2020-05-01"), "2020-05-01T09:30:00Z", "2020-05-02"], "2020-05-01", [0, 1]),
        ([np.datetime64("2020-05-01", "ns"), "1 June 2020"], dt.date(2020, 5, 1), [0]),
        (["2020-05-31", "2020-06-01", "May 3, 2020", "2019"], "2020-05", [0, 2]),
        (["2020-12-31 23:59:59", "2021-01-01"], {"<=": 2020}, [0]),
        (["2020-12-31 23:59:59", "2021-01-01"], {">": "2020-12"}, [1]),
        (["25/12/2020", "01/02/2021", "03/01/2021"], {">=": "2021-02"}, [1]),
        (["12/25/2020", "01/02/2021 1:05 PM", "03/01/2021"], {">=": "2021-02"}, [2]),
        (["01.02.2021", "03.01.2021"], {">=": "2021-02"}, [0]),
        (["01/02/2021", "03/01/2021"], "01/02/2021", [0]),
        (["9", "10", "unknown", None], {">": 9}, [1]),
        (["9", "10", "unknown", None], {"!=": [9, "UNKNOWN"]}, [1, 3]),
        (["1,5", "2,25", "1.000,5"], {">": 2, "<": 1001}, [1, 2]),
        (["$1,200.50", "$999", "-3e2"], {">=": 1000}, [0]),
        (["(4.50)", "4.50-", "-$4.50", "4.50"], {"<": 0}, [0, 1, 2]),
        (["\uff11\uff12", "1\xa0200", np.inf, "3"], {">": 10}, [0, 1, 2]),
        (["1.234", "2"], {"<": 2}, [0]),
        ([[1, 9], [5]], {">": 3, "<": 7}, [1]),
    ],
)
def test_values_match_as_people_mean_them(values, condition, expected):
    assert rows(of(values), where={"x": condition}) == expected


def test_ranges_and_sorting_agree_with_pandas():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"n": random.integers(-5, 5, 200) / 2})
    table["day"] = pd.Timestamp("2019-12-20") + pd.to_timedelta(random.integers(0, 30, 200), "D")
    table = table.mask(random.random(table.shape) < 0.1)
    (collection := xm.Collection("c")).add_features(table.index, np.ones((200, 2)), metadata=table)
    tests = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
    for column, bound in (("n", -0.5), ("day", "2020-01-01")):
        for sign, name in tests.items():
            expected = list(table.index[getattr(operator, name)(table[column], bound)])
            assert rows(collection, where={column: {sign: bound}}) == expected
            assert collection.count(read_where([f"{column} {sign} {bound}"])) == len(expected)
        for sign in ("", "-"):
            ordered = table.sort_values(column, ascending=not sign, kind="stable")
            assert rows(collection, sort=sign + column) == list(ordered.index)


def test_sorting_text_and_the_top_k_of_a_query():
    collection = xm.Collection("c")
    boxes = {"box": ["b10", "B2", "a7", "a1"]}
    collection.add_features(range(4), [[1, 0], [1, 1], [1, 2], [0, 1]], metadata=boxes)
    assert rows(collection, sort="box") == [3, 2, 1, 0]
    assert rows(collection, image=[1, 0], k=3, sort="box") == [2, 1, 0]
    assert rows(collection, where={}, k=2) == [0, 1]


def test_a_folder_in_decomposed_form_is_found():
    name = unicodedata.normalize("NFD", "Café/Été/1.jpg")
    collection = of([1, 2], [name, "other/2.jpg"])
    assert [hit.id for hit in collection.search(where={"Folder": "café/été"})] == [name]
    assert collection["Café/Été/1.jpg"].id == name


def test_columns_are_summed_up_and_follow_edits():
    collection = of(["2020-05-01", "2019-01-31 10:00", "2020-05-01", "no date"])
    column = collection.columns(most=1)["x"]
    assert (column.type, column.low, column.high) == ("date", "2019-01-31", "2020-05-01")
    assert (column.n_items, column.n_values, column.values) == (4, 3, {"2020-05-01": 2})
    collection.add_features(
        range(3), np.ones((3, 2)), metadata={"x": [3, None, 1], "y": list("abc")}
    )
    collection.remove(3)
    collection.add_features([0], np.ones((1, 2)), metadata={"y": ["z"]})
    assert collection[0].metadata == {"x": 3, "y": "z"} and collection[1].metadata == {"y": "b"}
    assert (column := collection.columns(most=1)["x"]).type == "number" and column.high == 3


def test_what_json_cannot_hold_is_kept_as_text():
    collection = xm.Collection("c")
    metadata = {"x": [np.inf, [np.nan, -np.inf]], "half": ["\ud83d!", None]}
    collection.add_features(["a"], [[1.0]], [[1.0]], captions=["smile \ud83d"])
    collection.add_features(["a", "b"], np.ones((2, 1)), metadata=metadata)
    stored = json.dumps([collection[name].metadata for name in "ab"], allow_nan=False)
    assert json.loads(stored) == [{"x": "Infinity", "half": "\ufffd!"}, {"x": [None, "-Infinity"]}]
    assert collection.search("smile \ud83d")[0].captions == ["smile \ufffd"]


@pytest.mark.parametrize(
    ("values", "condition", "message"),
    [
        ([2020], {"gte": 2020}, r'\{.x.: \{">=": 2020, "<": 2024\}\}'),
        ([2020], {">=": "soon"}, "its bound is a number, not 'soon'"),
        ([2020], {">=": None}, "its bound is a number"),
        (["2020-01-01"], {">=": "2020-13"}, "2020-05-31, not '2020-13'"),
        (["red", "blue", "3"], {">=": 2}, "is text, such as 'red'"),
        (["01/02/2021", "03/01/2021"], {">=": 2021}, "01/02/2021 may be day first or month first"),
        (["01/02/2021"], "2021-02-01", "day first or month first"),
        (["1,234", "5"], {">=": 2}, "1,234 may be thousands or a fraction"),
    ],
)
def test_a_filter_that_is_wrong_or_ambiguous_says_why(values, condition, message):
    with pytest.raises(ValueError, match=message):
        of(values).search(where={"x": condition})


def test_filters_as_typed():
    typed = ["year>=2020", "year < 2024", "label=a=b", "label==c", "note!=<none>"]
    assert read_where(typed) == {
        "year": {">=": ["2020"], "<": ["2024"]},
        "label": ["a=b", "c"],
        "note": {"!=": ["<none>"]},
    }
    for wrong in ("year", "=2020", "year=>2020"):
        with pytest.raises(ValueError, match="year>=2020"):
            read_where([wrong])
