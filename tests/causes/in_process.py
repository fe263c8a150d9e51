"""Runs a command as tests.command does, without the second that it takes to start a process."""

import json

from typer.testing import CliRunner

from nodewarden.cli.app import build_app


def nodewarden(*arguments, status=0):
    done = CliRunner().invoke(build_app(arguments[:1]), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def report(*arguments):
    return json.loads(nodewarden(*arguments, "--json").stdout)
