import csv
import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import ndtr

from tests.samples import paired
from xmodal._cli.audit import audit
from xmodal._validation.wrong_pairs import are_wrong, beaten_by


def shares(n_true, n_wrong, lead, seed=0):
    """Wrong pairs come first. A true pair's score is `lead` deviations above its rivals'."""
    random, n = np.random.default_rng(seed), n_true + n_wrong
    scores = random.standard_normal(n) + np.repeat([0, lead], [n_wrong, n_true])
    return random.binomial(n - 1, ndtr(-scores)) / n, n


def test_the_share_counts_rivals_that_score_higher_but_not_a_pairs_own_item():
    queries, own = np.random.default_rng(0).standard_normal((2, 50, 4))
    scores = queries @ own.T
    expected = [np.sum(np.delete(row, i) > row[i]) / 50 for i, row in enumerate(scores)]
    assert_allclose(beaten_by(queries, own, own), expected)


@pytest.mark.parametrize("lead", [0.5, 1, 2])
def test_true_pairs_that_say_little_are_not_called_wrong(lead):
    for seed in range(3):
        beaten, n = shares(251, 0, lead, seed)
        assert (beaten > 0.2).sum() > 20 and not are_wrong(beaten, n).any()


@pytest.mark.parametrize(("n_true", "n_wrong"), [(900, 100), (500, 500)])
def test_wrong_pairs_are_found_with_few_true_ones_among_them(n_true, n_wrong):
    wrong = are_wrong(*shares(n_true, n_wrong, 3.5))
    assert wrong[:n_wrong].mean() > 0.8 and wrong[n_wrong:].sum() < 0.2 * n_wrong


def test_one_wrong_pair_among_thirty_clear_ones():
    assert np.flatnonzero(are_wrong(np.r_[0.5, 1 / 30, np.zeros(28)], 30)).tolist() == [0]


@pytest.mark.parametrize("n", [0, 1, 3, 40])
def test_no_pair_is_wrong_if_none_is_beaten(n):
    assert are_wrong(np.zeros(n), n).tolist() == [False] * n


def test_audit_lists_the_wrong_pairs_alone(tmp_path):
    image, text = paired(300, noise=0.1)[0].arrays
    np.savez(tmp_path / "web.npz", image=image, text=np.r_[np.roll(text[:30], 1, 0), text[30:]])
    result = CliRunner().invoke(audit, [str(tmp_path / "web.npz"), "--wrong"])
    rows = [int(row["row"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert len(rows) >= 24 and sum(row >= 30 for row in rows) <= 2


def test_audit_writes_only_a_header_if_no_pair_is_wrong(tmp_path):
    image, text = paired(100, noise=0.01)[0].arrays
    np.savez(tmp_path / "web.npz", image=image, text=text)
    arguments = [str(tmp_path / "web.npz"), "--wrong", "-o", str(tmp_path / "wrong.csv")]
    assert CliRunner().invoke(audit, arguments).exit_code == 0
    assert len((tmp_path / "wrong.csv").read_text("utf-8").splitlines()) == 1


def test_audit_passes_over_items_that_lack_a_view(tmp_path):
    image, text = paired(100, noise=0.01)[0].arrays
    text = text * np.where(np.arange(100) == 70, -1, 1)[:, None]
    for name, view, first in (("image", image, 0), ("text", text, 10)):
        table = pd.DataFrame(view).add_prefix(name).rename_axis("id")
        table[first:].to_csv(tmp_path / f"{name}.csv")
    result = CliRunner().invoke(audit, [str(tmp_path), "--partial"])
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert len(rows) == 90 and (rows[0]["row"], rows[0]["id"]) == ("70", "70")
