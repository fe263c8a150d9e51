import pytest

from tests.gate.node import Node


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "node")
