"""Contrastive against InfoNCE in plain PyTorch, in float32, on Flickr8k's DINOv2 and MiniLM."""

from functools import cache

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn import functional

import xmodal as xm
from bench.data import captioned, some_photos
from xmodal._core.rows import Rows
from xmodal._core.work import Work
from xmodal._solvers.contrastive.settings import Hyperparameters
from xmodal._solvers.contrastive.trainer import Trainer
from xmodal._solvers.pairs import Pairs

THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}
WIDTH, OUT = 384, 192
#: Of the batch sizes, rates and ways to batch that were tried, the best on the dev part.
PLAIN = {"size": 512, "rate": 2e-3, "temperature": 0.07, "dropout": 0.1}


@cache
def problem(small):
    train, dev = captioned("flickr8k/dino-minilm", "train", "dev")
    return (some_photos(train, 200, 0), dev[:250]) if small else (train, dev)


class Tower(nn.Module):
    def __init__(self, hidden, dropout):
        super().__init__()
        self.drop, self.linear = nn.Dropout(dropout), nn.Linear(WIDTH, OUT)
        self.residual = hidden and nn.Sequential(
            nn.Linear(WIDTH, hidden), nn.ReLU(), nn.Dropout(0.4), nn.Linear(hidden, OUT, bias=False)
        )

    def forward(self, x):
        x = self.drop(x)
        out = self.linear(x)
        return functional.normalize(out + self.residual(x) if self.residual else out)


class Plain:
    """Symmetric InfoNCE on scaled features. A photo stands once in a batch, as in xmodal."""

    def __init__(self, views, size, rate, temperature, dropout, hidden=0):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.size, self.temperature = size, temperature
        given = [torch.from_numpy(x) for x in (views["image"].data, views["text"])]
        self.scaling = [(x.mean(0), x.std(0).mean()) for x in given]
        self.features = [(x - m) / s for x, (m, s) in zip(given, self.scaling, strict=True)]
        self.owner = torch.from_numpy(views["image"].index.astype(np.int64))
        self.towers = nn.ModuleList(Tower(hidden, dropout) for _ in given)
        self.optimizer = torch.optim.AdamW(self.towers.parameters(), rate, fused=True)

    def one_pass(self):
        self.towers.train()
        for rows in torch.randperm(len(self.owner)).split(self.size):
            photos, places = self.owner[rows].unique(return_inverse=True)
            a = self.towers[0](self.features[0][photos])
            scores = self.towers[1](self.features[1][rows]) @ a.T / self.temperature
            by_column = scores.log_softmax(0).gather(1, places[:, None]).mean()
            loss = (functional.cross_entropy(scores, places) - by_column) / 2
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.item()

    def mean_recall(self, views):
        self.towers.eval()
        with torch.no_grad():
            given = zip(
                self.towers, self.scaling, (views["image"].data, views["text"]), strict=True
            )
            a, b = (tower((torch.from_numpy(x) - m) / s).numpy() for tower, (m, s), x in given)
        embedded = xm.Views(image=xm.Repeated(a, views["image"].index), text=b)
        return xm.evaluate(xm.ViewPipeline({}, "passthrough").fit(embedded), embedded).mean_recall


def products(n_pairs, n_photos, size, hidden):
    """The matrix products of a pass, and nothing else."""
    steps = -(-n_pairs // size)
    n, inputs = n_pairs // steps, WIDTH + 1
    m = round(n_photos * (1 - (1 - 1 / steps) ** (n_pairs / n_photos)))  # the photos in a batch
    shapes = [(n, OUT, m), (n, m, OUT), (m, n, OUT)]
    for rows in (m, n):
        shapes += [(rows, inputs + hidden, OUT), (inputs + hidden, rows, OUT)]
        shapes += [(rows, inputs, hidden), (rows, OUT, hidden), (inputs, rows, hidden)]
    arrays = [[np.ones(s, "f4") for s in ((a, b), (b, c), (a, c))] for a, b, c in shapes]
    return lambda: [np.matmul(*each) for _ in range(steps) for each in arrays]


@pytest.mark.parametrize("who", [*THREADS, "PyTorch", "matrix multiply"])
@pytest.mark.parametrize("hidden", [0, 1024])
def test_one_pass(race, small, hidden, who):
    train, model = problem(small)[0], xm.Contrastive(hidden=hidden)
    work = f"Contrastive, one pass, 29,985 × (384 + 384){', 1,024 hidden units' * bool(hidden)}"
    if who in THREADS:
        pairs = Pairs.of([Rows(view, "A view") for view in train.arrays], None)
        trainer = Trainer(pairs, model._settings(), Work(THREADS[who], False))
        trainer.start(1.0)
        with threadpool_limits(1):
            assert 0 < np.mean(race(work, who, lambda: trainer.train(Hyperparameters()))) < 6
    elif who == "PyTorch":
        same = model.batch_size, 1e-3, model.temperature, model.dropout
        assert 0 < race(work, who, Plain(train, *same, hidden).one_pass) < 6
    else:
        with threadpool_limits(1):
            race(
                work, who, products(len(train), len(train["image"].data), model.batch_size, hidden)
            )


@cache
def plain_best(small):
    """The passes that bring PyTorch within 0.3 of the best dev mR of its first 12, and that mR."""
    train, dev = problem(small)
    plain = Plain(train, **PLAIN)
    recalls = np.array(
        [plain.one_pass() and plain.mean_recall(dev) for _ in range(2 if small else 12)]
    )
    enough = int(np.argmax(recalls >= recalls.max() - 0.003))
    return enough + 1, recalls[enough]


FORMS = {
    "xmodal": {"max_iter": 0},
    "xmodal, without hubs": {"max_iter": 2, "hubs": 0, "pace": None},
    "xmodal, defaults, which go well past it": {},
}


@pytest.mark.parametrize("who", [*FORMS, "PyTorch from a random start"])
def test_time_to_equal_recall(race, small, who):
    """xmodal's time includes its validation and its refit. PyTorch is told when to stop."""
    (train, dev), (n_passes, target) = problem(small), plain_best(small)
    work = "Contrastive, to PyTorch's best mR on Flickr8k's dev part"

    def plain():
        model = Plain(train, **PLAIN)
        return [model.one_pass() for _ in range(n_passes)]

    if who in FORMS:
        model = xm.Contrastive(n_threads=1, **FORMS[who])
        race(work, who, lambda: model.fit(train), rounds=2, warm=False)
        reached = xm.evaluate(model, dev).mean_recall
        print(f"{who}: mR {reached:.4f}, against {target:.4f} after {n_passes} passes")
        assert reached >= target - 0.003
    else:
        race(work, who, plain, rounds=2, warm=False)
