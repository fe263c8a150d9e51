"""What is far too large for a command is refused in a sentence, under a cap on memory and time."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.command import COMMAND
from tests.in_process import nodewarden
from tests.scene import ready

EXCESSES = {
    "holds more than 128 MiB": ("normalize", lambda: gzip.compress(b" " * 2**22) * 2**12),  # 16 GiB
    "is larger than 1 MiB": ("status --config", lambda: b"#" * (2**20 + 1)),
    "is nested too deeply": ("status --config", lambda: b"a = " + b"[" * 100_000),
    "gave up after 50,000 bad rows": ("replay", lambda: b"JobID|Start|End|State|NodeList\n" + b"x\n" * 10**7),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("refusal", EXCESSES)
def test_past_a_limit_the_refusal_is_clear(refusal, tmp_path):
    words, content = EXCESSES[refusal]
    (file := tmp_path / "input").write_bytes(content())
    capped = ["sh", "-c", 'ulimit -v 500000 && ulimit -t 30 && exec "$@"', "sh", *COMMAND]
    done = subprocess.run([*capped, *words.split(), file], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert refusal in done.stderr.splitlines()[-1]


def test_a_packed_file_within_the_limit_is_read(tmp_path):
    (file := tmp_path / "events.gz").write_bytes(gzip.compress(json.dumps(ready(["n7"])).encode("utf-16")))
    assert json.loads(nodewarden("normalize", file).stdout)["data"]["node"] == "n7"
