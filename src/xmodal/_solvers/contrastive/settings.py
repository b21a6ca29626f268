"""What the user fixed, and what validation chooses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContrastiveSettings:
    """The parameters of `Contrastive`, checked. `keep` and `hubs` are None for "auto"."""

    n_components: int
    pace: str | None
    keep: float | None
    init: str
    hidden: int
    hubs: float | None
    bank_size: int
    temperature: float
    label_weight: float
    sigma: float
    learning_rate: float
    dropout: float
    batch_size: int
    max_iter: int
    patience: int
    seed: int


@dataclass(frozen=True)
class Hyperparameters:
    """All that is needed to repeat a fit on other rows.

    Attributes
    ----------
    ridge : float
        The multiple of its cross-validated ridges with which CCA makes the start.
    keep : float
        The share of the pairs to learn from.
    blend : float
        The weight of the learned cosine. The rest is that of the rows as they were given.
    hubs : float
        The share of each item's offset that is taken off its scores.
    """

    ridge: float = 1.0
    keep: float = 1.0
    epochs: int = 0
    blend: float = 1.0
    hubs: float = 0.0
