"""The MDLL reproduction, pointed at generated miniatures of VOC 2007 and NUS-WIDE."""

import pytest

from tests.datasets.miniatures import IMAGE, MULTI, TEST, TEXT, TRAIN, save_matlab
from tests.datasets.test_distributions import write_nuswide

pytest.importorskip("matplotlib")
from bench import reproduce_mdll


def write_voc(folder):
    folder.mkdir()
    for name, rows in (("train", TRAIN), ("test", TEST)):
        items = tuple(
            {
                "filename": f"{row:06}.jpg",
                "gist": IMAGE[row],
                "taglist": 1.0 + TEXT[row].nonzero()[0],
                "objectcount": 1.0 * MULTI[row],
            }
            for row in range(len(IMAGE))[rows]
        )
        save_matlab(folder / f"{name}.mat", {"D1": items[:3], "D2": items[3:]}, "7")
    return folder


def test_the_papers_own_sets(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XMODAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(reproduce_mdll, "SIZES", [2, 5])
    monkeypatch.setattr(reproduce_mdll, "N_CONCEPTS", 2)
    voc, nuswide = write_voc(tmp_path / "voc"), write_nuswide(tmp_path / "nus", "zipped")
    reproduce_mdll.main([f"--voc={voc}", f"--nuswide={nuswide}", f"--out={tmp_path}"])
    printed = capsys.readouterr().out
    assert "failed" not in printed
    assert "14 training items, 6 queries" in printed
    assert printed.count("MDLL, as published") == 3
    assert {path.stem for path in tmp_path.glob("*.png")} == {"mdll-curves", "mdll-sensitivity"}
