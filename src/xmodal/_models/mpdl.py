"""Multi-paced dictionary learning."""

from typing import Any
import numpy as np
from xmodal._core.blocks import map_rows
from xmodal._core.work import SERIAL
from xmodal._models.base import Model
from xmodal._solvers.lasso import solve_lasso
from xmodal._solvers.linalg import project
from xmodal._solvers.mpdl.features import unit_rows
from xmodal._solvers.mpdl.fit import fit
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.mpdl.partition import agreements


class MPDL(Model):
    def __init__(
        self,
        n_components=None,
        *,
        alpha=0.05,
        beta=0.01,
        gamma=1.0,
        pace="loss",
        keep=1.0,
        pace_rounds=10,
        mu_step=None,
        n_groups=None,
        n_neighbors=5,
        neighbors="auto",
        init="spectral",
        encoder="regression",
        ridge="auto",
        standardize="auto",
        normalize="auto",
        max_iter=50,
        tol=1e-3,
        code_iter=20,
        checkpoint=None,
        random_state=0,
        n_threads=None,
        verbose=None,
    ):
        vars(self).update({k: v for k, v in locals().items() if k != "self"})

    @classmethod
    def as_published(cls, **params):
        return cls(
            **dict(
                alpha=1.0,
                beta=0.1,
                gamma=1.0,
                init="separate",
                encoder="lasso",
                ridge=None,
                standardize=True,
                normalize=False,
            )
            | params
        )

    def _fit(self, views, labels):
        p = self.get_params()
        for k in ("checkpoint", "n_threads", "verbose"):
            p.pop(k)
        p["seed"] = p.pop("random_state") or 0
        if p["ridge"] != "auto" and not isinstance(p["ridge"], (list, tuple)):
            p["ridge"] = [p["ridge"]] * len(views)
        r = fit(views, None, Settings(**p), self._work)
        self.dictionaries_, self.history_, self.selected_ = (
            r["dictionaries"],
            r["history"],
            r["selected"],
        )
        self.ridges_, self.standardize_, self._unit_ = (
            r["ridges"],
            r["standardize"],
            r["normalized"],
        )
        self._spaces_ = [dict(vars(s)) for s in r["spaces"]]
        self._maps_ = r["maps"]
        self.n_components_ = len(self.dictionaries_[0])

    def _embed(self, rows, position):
        from xmodal._solvers.mpdl.features import Space

        s, m, d = (
            Space(**self._spaces_[position]),
            self._maps_[position],
            self.dictionaries_[position],
        )

        def embed(block):
            z = project(unit_rows(block) if self._unit_[position] else block, s.mean, s.weights)
            z = z * s.factors(z)[0][:, None] @ m
            return (
                z if self.encoder == "regression" else solve_lasso(d @ d.T, z, self.alpha, SERIAL)
            )

        return map_rows(embed, rows, m.shape[1], self._work)

    def agreement(self, views):
        codes = np.array(self.transform(views))
        return agreements(codes, np.arange(codes.shape[1]), self._work)
