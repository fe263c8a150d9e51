"""The docs are true: their commands run, their settings are accepted and their links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

from nodewarden.cli.app import build_app
from nodewarden.evidence.bundles import save_evidence
from nodewarden.services.folder import FolderArchive
from nodewarden.settings import Settings
from nodewarden.settings.file import _File
from nodewarden.settings.table import Table
from nodewarden.sources.routes import ROUTES
from tests.aws_batch.payloads import attempt, host, job_event
from tests.causes.parallelcluster import clustermgtd
from tests.clouds import settings_on
from tests.command import lines, nodewarden
from tests.peers.installing import ROOT
from tests.scene import EPOCH, ready

PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}

# These need a cluster, a node of their own or a deployment, so other tests run them, with names of their own.
ELSEWHERE = {
    r"sudo nodewarden slurm run": "slurm/test_black_hole.py",
    r"sudo nodewarden slurm keep": "slurm/test_embedded.py",
    r"sudo nodewarden status": "cli/test_reports.py",
    r"python3 gate.py": "gate/test_wrapping.py",
    r"make package|.venv/bin/python -m tools.package": "aws/test_package.py",
    r"terraform -chdir=infra/aws": "aws/test_deployment.py",
    r"terraform -chdir=infra/azure": "azure/test_terraform.py",  # as far as a plan
    r"make demo|. .venv/bin/activate": "test_install.py",
}
# These are other people's programs, and need an account, a package index or the machine's own /opt and /etc.
NOT_OURS = (
    r"az |export |pcluster |micromamba |/opt/|tar -C /opt|mkdir -p /etc|printf .*/etc/|cp .*/etc/|systemctl "
)


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text())
    return [text for language, text in found if language in languages]


def commands(page):
    for language, text in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```$", page.read_text()):
        for line in text.replace("\\\n", "").splitlines():
            if line.startswith("$ ") or (language == "sh" and line):
                yield line.removeprefix("$ ")


def cli_commands(group=None, path=()):
    group = group or get_command(build_app())
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from cli_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def prepare(page, folder):
    """What the page's reader is taken to have."""
    (folder / ".venv").symlink_to(Path(sys.executable).parents[1])
    rows = [
        f"{n}|hpc|lab|2026-03-02T09:00:00|2026-03-02T09:10:00|COMPLETED|0:0|1G|n{n}|align" for n in range(3)
    ]
    header = "JobID|Cluster|User|Start|End|State|ExitCode|ReqMem|NodeList|JobName"
    (folder / "jobs.sacct").write_text(history := "\n".join([header, *rows, ""]))
    (folder / "sacct").write_text(
        f"#!/bin/sh\nprintf %s {shlex.quote(history)}\n"
    )  # the tests' Slurm has no accounting
    (folder / "sacct").chmod(0o755)
    (folder / "nodewarden.toml").write_text(
        "".join(blocks(page, "toml")[:1]) if page.stem == "causes" else ""
    )
    if page.stem == "operating":
        nodewarden("demo", cwd=folder)
    elif page.stem in ("boots", "evidence"):
        nodewarden("pipe", "--event-time", "--state", folder / "warden.db", stdin=lines(ready(["hpc-7"])))
        save_evidence(
            FolderArchive.beside(folder / "warden.db"),
            pool="hpc",
            node="hpc-7",
            instance="",
            at=EPOCH,
            why="held",
            files={"dmesg": "Xid"},
            missed={},
        )
        (folder / "logs").mkdir()
        (folder / "logs/clustermgtd").write_text(clustermgtd("Managing cluster..."))
        shutil.make_archive(folder / "hpc-logs", "gztar", folder / "logs")
    (folder / "job-state-change.json").write_text(
        json.dumps(job_event(EPOCH, "job", "FAILED", [attempt(host("a"), EPOCH - 2, EPOCH, 1)]))
    )
    task = {
        "jobId": "j",
        "id": "t",
        "taskType": "User",
        "nodeInfo": {"poolId": "p", "nodeId": "n"},
        "executionInfo": {"retryCount": 0},
    }
    (folder / "PT1H.json").write_text(json.dumps(task))


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if any(commands(page))])
def test_every_command_runs(name, tmp_path, request):
    prepare(PAGES[name], tmp_path)
    with ExitStack() as exits:
        if name in ("aws", "azure"):
            (tmp_path / "nodewarden.toml").write_text(exits.enter_context(settings_on(name, request)))
        if name == "launches":
            request.getfixturevalue("moto")
        environment = os.environ | {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
        for command in commands(PAGES[name]):
            if test := next((test for start, test in ELSEWHERE.items() if re.match(start, command)), None):
                assert (ROOT / "tests" / test).exists()
            elif benchmark := re.search(r"python -m (benchmarks\.\w+)", command):  # too long to run here
                assert import_module(benchmark[1])
            elif not re.match(NOT_OURS, command):
                shell = ["bash", "-o", "pipefail", "-c", command]
                done = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True)
                assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
                assert "ignored" not in done.stderr


def test_every_command_has_an_example_and_no_page_names_a_flag_that_is_not_there():
    known = dict(cli_commands())
    examples = [
        example for command in known.values() for example in re.findall(r"Example: (.*)", command.help)
    ]
    assert [name for name, command in known.items() if f"nodewarden {name}" not in command.help] == []
    for text in (*examples, *(page.read_text() for page in PAGES.values())):
        for name, command in known.items():
            for rest in re.findall(rf"nodewarden {name}( [^|`\n#]*)", text):
                flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
                assert set(re.findall(r" (--[a-z-]+)", rest)) <= flags, f"{name}{rest}"


def test_the_compatibility_page_lists_the_whole_public_surface():
    text = PAGES["compatibility"].read_text()
    for name, command in cli_commands():
        (row,) = re.findall(rf"(?m)^\| `{name}` \|.*", text)
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
        assert set(re.findall(r"`(-[a-z-]+)`", row)) == flags - {"--config"}, name
    assert [kind for kinds in ROUTES.values() for kind in kinds if f"`{kind[11:]}`" not in text] == []
    variables = {
        name
        for file in ROOT.glob("infra/*/*.tf")
        for name in re.findall(r'variable "(\w+)"', file.read_text())
    }
    fields = {field for table in (_File, *Table.__subclasses__()) for field in table.model_fields}
    assert [name for name in (*variables, *fields) if not re.search(rf"`\[*(\w+\.)?{name}\]*`", text)] == []


@pytest.mark.parametrize("name", PAGES)
def test_settings_are_accepted_and_links_lead_somewhere(name):
    page = PAGES[name]
    for text in blocks(page, "toml"):
        Settings(tomllib.loads(text))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_help_imports_no_cloud_sdk():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nodewarden", "--help"], capture_output=True, text=True
    )
    assert "nodewarden.engine.reports" in shown.stderr
    assert not re.findall(r"(?m)\| +(boto|azure|google|requests)", shown.stderr)
