"""The methods by which a collection learns."""

import json
from typing import Any

import numpy as np

from xmodal._collection import learning, models
from xmodal._collection.base import BaseCollection
from xmodal._collection.filters import Where
from xmodal._collection.learning import Learned, Suspect


class Learner(BaseCollection):
    """The part of `Collection` that learns, and reports on what it has learned."""

    @property
    def learned(self) -> Learned | None:
        """The report, without suspects, of the `learn` whose model is in use; or None."""
        with self._store.reading() as db:
            report = db.value("SELECT report FROM models WHERE number = ?", models.latest(db))
        return Learned(**json.loads(report)) if report else None

    @property
    def model(self) -> Any:
        """A copy of the learned model in use, with the views "image" and "text"; or None."""
        with self._store.reading() as db:
            number = models.latest(db)
            return None if number is None else models.read_model(db, number, self._work)

    def learn(
        self, model: Any = None, *, where: Where | None = None, test: Where | None = None
    ) -> Learned:
        """Adapt search to the captions, if that finds held-out photos better. Nothing is encoded.

        Parameters
        ----------
        model : model, optional
            A copy is fitted on the views "image" and "text". By default `Contrastive`, paced.
        where : dict, optional
            Learn only from the photos that pass this filter.
        test : dict, optional
            Hold out the photos that pass this one. By default a fifth of the photos, 1,000 at
            most; or, with no `where`, those whose column "split" says "test", if some do.

        Returns
        -------
        A report, with `before`, `after`, `candidate` and `untrained` (mR, as fractions), `kept`,
        `n_train`, `n_held_out`, `held_out` and `suspects`.
        """
        self._require()
        with self._store.writing() as db:
            report = learning.learn(db, self._work, model, where, test)
            models.keep_embeddings(db, self._work)
            if models.latest(db) or db.shared_space():
                report.suspects = self.suspects()
        return report

    def undo(self) -> None:
        """Go back to the model before the last one that `learn` kept, or to none."""
        self._require()
        with self._store.writing() as db:
            if models.latest(db) is None:
                raise ValueError(f"{self.path} has learned nothing, so there is nothing to undo.")
            models.pop(db)
            models.keep_embeddings(db, self._work)

    def suspects(self) -> list[Suspect]:
        """The captions that look wrong, worst first, each with `id`, `caption` and `beaten_by`.

        That is the share of photos that fit the caption better than its own does: over a fifth.
        """
        self._require()
        with self._store.reading() as db:
            if (model := models.space(db, self._work).model) is None:
                models.space(db, self._work).embed(np.zeros((0, 0)), "text")
            return learning.find_suspects(db, model, self._work)
