"""What the two zips hold."""

import filecmp
import json
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.peers.installing import ROOT
from tools.package import TARGETS, Python, build, find_python

pytestmark = pytest.mark.xdist_group("lambda-zip")


def names(path):
    with ZipFile(path) as archive:
        return archive.namelist()


def top(entries, folder=""):
    return {name.removeprefix(folder).split("/")[0] for name in entries if name.startswith(folder)}


def test_the_lambda_zip_holds_no_azure_sdk_and_is_small_enough_to_upload(lambda_zip):
    entries = top(names(lambda_zip))
    assert {"lambdas", "nodewarden", "boto3", "pydantic", "LICENSE"} <= entries
    assert [name for name in entries if name.startswith(("azure", "msal", "functions", "rich", "moto"))] == []
    assert lambda_zip.stat().st_size < 50 * 10**6


def test_the_azure_zip_holds_no_aws_sdk_and_is_built_for_another_python_than_this(tmp_path):
    entries = names(build("azure", Python("3.12", None), "x86_64", tmp_path))
    assert top(entries) == {"host.json", "function_app.py", "functions", ".python_packages", "LICENSE"}
    libraries = top(entries, TARGETS["azure"].libraries + "/")
    assert {"nodewarden", "azure", "pydantic"} <= libraries
    assert [name for name in libraries if name.startswith(("boto", "aws", "s3transfer", "lambdas"))] == []
    assert any(name.endswith("_pydantic_core.cpython-312-x86_64-linux-gnu.so") for name in entries)
    assert json.loads((tmp_path / "azure.json").read_text()) == {"python": "3.12", "architecture": "x86_64"}


def test_every_library_has_the_version_in_the_lock(lambda_zip):
    found = [
        name.removesuffix(".dist-info") for name in top(names(lambda_zip)) if name.endswith(".dist-info")
    ]
    pins = {"==".join(name.split("-")).replace("_", "-") for name in found}
    assert len(pins) > 5
    assert pins <= set((ROOT / "requirements.lock").read_text().split())


def test_every_module_has_its_bytecode(lambda_zip):
    entries = names(lambda_zip)
    assert sum(name.endswith(".pyc") for name in entries) == sum(name.endswith(".py") for name in entries)


def test_another_build_has_the_same_bytes(lambda_zip, tmp_path):
    again = build("lambda", find_python(sys.executable), "x86_64", tmp_path)
    with ZipFile(lambda_zip) as one, ZipFile(again) as other:
        assert {e.filename: e.CRC for e in one.infolist()} == {e.filename: e.CRC for e in other.infolist()}
    assert filecmp.cmp(lambda_zip, again, shallow=False)


def test_what_a_lambda_imports_only_when_it_needs_it_is_there_too(lambda_zip, tmp_path):
    with ZipFile(lambda_zip) as archive:
        archive.extractall(tmp_path)
    modules = [
        "nodewarden.sources.native.payloads",
        "nodewarden.launches.hooks",
        "nodewarden.clouds.ec2",
        "nodewarden.platforms.aws_batch.adapter",
    ]
    subprocess.run(
        [sys.executable, "-S", "-E", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--python", "2.7"], "one of 3.11"),
        (["--architecture", "arm64", "--only", "azure"], "only on x86_64"),
    ],
)
def test_a_target_that_cannot_work_is_refused(arguments, cause, tmp_path):
    command = [sys.executable, "-m", "tools.package", "--output", tmp_path, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
