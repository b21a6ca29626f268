import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_the_oldest_versions_are_those_that_users_may_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    for_users = [line for name in extras.keys() - {"bench", "dev", "docs"} for line in extras[name]]
    lines = (ROOT / ".ci" / "oldest.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, project["dependencies"] + for_users):
        for bound in (each for each in requirement.specifier if each.operator == ">="):
            assert Version(pinned[requirement.name]) == Version(bound.version), requirement
