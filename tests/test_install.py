"""The package away from its checkout. scripts/check-install does the same in new environments."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.conftest import QUICK_CONFIG, ROOT

PROGRAM = """
import sys
from saferl_dual.cli import main
assert main.__file__.startswith(sys.argv[1])
print([main.main(line.split()) for line in sys.argv[2:]])
"""
COMMANDS = [
    "train quick.toml --out run",
    "evaluate run --delta 0.999",
    "report run",
    "fair loans.csv --label repaid --group region --bound 0.5",
    "evaluate run --engine mujoco",
    "export run --onnx policy.onnx",
]


def link_base_dependencies(folder):
    """Those that pyproject.toml declares, and theirs, and nothing else that is installed."""
    waiting, seen = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], set()
    folder.mkdir()
    while waiting:
        wanted = Requirement(waiting.pop())
        if wanted.name not in seen and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            seen.add(wanted.name)
            package = distribution(wanted.name)
            waiting += package.requires or []
            for name in {file.parts[0] for file in package.files} - {"..", *os.listdir(folder)}:  # noqa: PTH208
                (folder / name).symlink_to(package.locate_file(name))
    return folder


@pytest.mark.slow
def test_a_wheel_works_with_no_extra_and_with_nowhere_to_write(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "saferl_dual", source / "saferl_dual", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, "--target", site, source], check=True)
    # A file in a folder's place stops even root from writing there.
    for path in [tmp_path / "home", *(each.with_name("__pycache__") for each in site.rglob("__init__.py"))]:
        path.touch()
    (tmp_path / "quick.toml").write_text(QUICK_CONFIG)
    shutil.copy(ROOT / "examples/loans.csv", tmp_path)

    path = os.pathsep.join(map(str, [site, link_base_dependencies(tmp_path / "dependencies")]))
    variables = {"PATH": os.defpath, "PYTHONPATH": path, "HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    words = [sys.executable, "-S", "-c", PROGRAM, site, *COMMANDS]
    done = subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.endswith(", 0, 0, 0, 2, 2]\n"), done.stdout + done.stderr
    assert ("pip install --no-deps safety-gymnasium" in done.stderr, "pip install onnx" in done.stderr) == (True, True)
