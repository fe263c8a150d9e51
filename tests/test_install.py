"""The package works away from its checkout. Its dependencies are copied from here, not fetched."""

import json
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def check(*command, cwd=None):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True).stdout


def dependencies(name):
    for requirement in map(Requirement, distribution(name).requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield requirement.name
            yield from dependencies(requirement.name)


def fresh_environment(folder):
    """One that holds the declared dependencies and nothing else."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for name in set(dependencies("nodewarden")):
        for file in distribution(name).files:
            if ".." not in file.parts and file.suffix != ".pyc":
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), packages / file)
    return folder / "bin"


def repository(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.db")
    shutil.copytree(ROOT, folder, ignore=ignored)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "all")):
        check(*git, *step)
    return folder


@pytest.mark.parametrize("source", ["folder", "git"])
def test_it_installs_and_the_demo_runs(source, tmp_path):
    origin = repository(tmp_path / "origin")
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    url = origin if source == "folder" else f"git+{origin.as_uri()}"
    check(
        *pip,
        "wheel",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
        "-w",
        tmp_path,
        url,
    )
    shutil.rmtree(origin)
    programs = fresh_environment(tmp_path / "env")
    check(*pip, "--python", programs / "python", "install", "--no-index", *tmp_path.glob("*.whl"))
    shown = json.loads(check(programs / "nodewarden", "demo", "--json", cwd=tmp_path))
    assert "quarantined" in [node["state"] for node in shown["nodes"]]


def test_no_cloud_sdk_is_a_dependency():
    assert not [
        name for name in dependencies("nodewarden") if name.startswith(("boto", "aws", "azure", "google"))
    ]
