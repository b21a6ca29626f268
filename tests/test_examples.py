import runpy
from pathlib import Path

import xmodal as xm
from tests.datasets.test_distributions import write_nuswide

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_nuswide_example_on_a_miniature(tmp_path, monkeypatch, capsys):
    folder = write_nuswide(tmp_path / "NUS-WIDE", "zipped")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XMODAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("sys.argv", ["nuswide.py", str(folder)])
    runpy.run_path(str(EXAMPLES / "nuswide.py"))
    assert "MAP" in capsys.readouterr().out
    assert xm.load("nuswide.xmodal").view_names_ == ("image", "text")
