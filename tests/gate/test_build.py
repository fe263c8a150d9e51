import ast
import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.gate.node import GATE, findings, gate_text
from tests.in_process import nodewarden


def test_flags_add_to_the_settings(node, tmp_path):
    config = tmp_path / "warden.toml"
    config.write_text('[gate]\nimports = ["json"]\nenforce = true\nfree_gb = {"/opt" = 0.001}\n')
    odd = '/opt/it\'s """ ü\\n{x} $(touch ran)'
    node.write(odd, "")
    node.write(GATE, "an older gate")
    flags = ["--import=os", "--command=sh", "--mount=/opt", "--free-inodes=/opt=1", "--run=true"]
    done = nodewarden("gate", "build", "-o", node.path(GATE), "--config", config, *flags, "--file", odd)
    assert (done.stdout, done.stderr) == ("", "")
    report = json.loads(node.run(GATE).stdout)
    assert report["enforced"]
    assert set(findings(report)) == {
        *("import json", "import os", "command sh", "mount /opt", "disk /opt", "inodes /opt", "run true"),
        f"file {odd}",
    }


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--import", "scikit-learn"], "'scikit-learn' is not a module"),
        (["--free-gb", "/tmp"], "as in /tmp=5"),
        (
            ["--mount", "shared", "--timeout", "nan"],
            "'shared' must be an absolute path; gate.timeout_seconds",
        ),
        (["-o", "nowhere/gate.py"], "cannot write"),
    ],
)
def test_a_mistake_is_named_and_no_gate_is_written(tmp_path, flags, said):
    assert said in nodewarden("gate", "build", "-o", "gate.py", *flags, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_joined_modules_define_no_name_twice_and_leave_none_undefined():
    text = gate_text()
    names = Counter()
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names.update(alias.name for alias in statement.names)
        elif isinstance(statement, ast.Assign):
            names.update(target.id for target in statement.targets)
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names[statement.name] += 1
    assert [name for name, count in names.items() if count > 1] == []
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F", "-"]
    done = subprocess.run(lint, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert text.isascii()
