"""Runs the real command in a process of its own."""

import json
import subprocess
import sys

from tests.scene import batches

COMMAND = [sys.executable, "-m", "nodewarden"]


def nodewarden(*arguments, stdin="", status=0, cwd=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, cwd=cwd
    )
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def report(*arguments, **options):
    return json.loads(nodewarden(*arguments, "--json", **options).stdout)


def lines(events):
    return "".join(json.dumps(batch) + "\n" for batch in batches(events))


def actions(done):
    return [action for line in done.stdout.splitlines() for action in json.loads(line)]
