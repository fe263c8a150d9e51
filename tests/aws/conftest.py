import sys

import pytest

from tools.package import build, find_python


@pytest.fixture(scope="session")
def lambda_zip(tmp_path_factory):
    """Built for this interpreter, so that it runs here."""
    return build("lambda", find_python(sys.executable), "x86_64", tmp_path_factory.mktemp("dist"))
