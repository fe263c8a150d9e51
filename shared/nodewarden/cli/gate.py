"""`nodewarden gate`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from nodewarden.cli.options import BAD_INPUT, Config, fail
from nodewarden.cli.terminal import warn
from nodewarden.gate.build import build_gate
from nodewarden.settings import Settings, load_settings

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Make the file that checks a node before it takes jobs."
)

_Many = list[str] | None


def _flag(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


@app.command()
def build(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the gate.")],
    imports: Annotated[_Many, _flag("--import", "MODULE", "It can be imported.")] = None,
    commands: Annotated[_Many, _flag("--command", "NAME", "It is found on PATH.")] = None,
    mounts: Annotated[_Many, _flag("--mount", "PATH", "It is a mount point, and answers.")] = None,
    files: Annotated[_Many, _flag("--file", "PATH", "It is there, and can be read.")] = None,
    free_gb: Annotated[_Many, _flag("--free-gb", "PATH=N", "So much disk is free.")] = None,
    free_inodes: Annotated[_Many, _flag("--free-inodes", "PATH=N", "So many inodes are free.")] = None,
    gpus: Annotated[int | None, _flag("--gpus", "N", "nvidia-smi lists at least so many GPUs.")] = None,
    container: Annotated[str | None, _flag("--container", "CLIENT", "Its daemon answers: docker.")] = None,
    dns: Annotated[_Many, _flag("--dns", "HOST", "It resolves.")] = None,
    run: Annotated[_Many, _flag("--run", "COMMAND", "This shell command exits 0.")] = None,
    cloud_init: Annotated[bool, typer.Option("--cloud-init", help="cloud-init really succeeded.")] = False,
    scripts: Annotated[_Many, _flag("--script", "NAME", "This wrapped boot script exited 0.")] = None,
    python: Annotated[str | None, _flag("--python", "PATH", "The interpreter for imports.")] = None,
    user: Annotated[str | None, _flag("--user", "NAME", "Import, read and run as this user.")] = None,
    timeout: Annotated[float | None, _flag("--timeout", "SECONDS", "For each check. Default: 20.")] = None,
    enforce: Annotated[
        bool, typer.Option("--enforce", help="Keep a node that fails out of service.")
    ] = False,
    off_switch: Annotated[str | None, _flag("--off-switch", "PATH", "Off while this file exists.")] = None,
    config: Config = None,
) -> None:
    """Write the gate: one file for Python 3.6 or later. Flags add to the settings' [gate] table.

    Example: nodewarden gate build -o gate.py --import tqdm --mount /shared --cloud-init
    """
    chosen = dict(load_settings(config).gate)
    lists = {"imports": imports, "commands": commands, "mounts": mounts, "files": files}
    for name, more in {**lists, "dns": dns, "run": run, "scripts": scripts}.items():
        chosen[name] = [*chosen[name], *(more or [])]
    chosen["free_gb"] = chosen["free_gb"] | _amounts("--free-gb", free_gb, float)
    chosen["free_inodes"] = chosen["free_inodes"] | _amounts("--free-inodes", free_inodes, int)
    single = {"gpus": gpus, "container": container, "python": python, "user": user, "off_switch": off_switch}
    switches = {"cloud_init": cloud_init or None, "enforce": enforce or None, "timeout_seconds": timeout}
    chosen |= {name: value for name, value in {**single, **switches}.items() if value is not None}
    gate = Settings({"gate": chosen}).gate
    _replace(output, build_gate(gate))
    if not gate.has_checks:
        warn("this gate has no checks: it can wrap scripts and collect evidence, but never passes or fails")


def _amounts(flag: str, pairs: _Many, number: type[float] | type[int]) -> dict[str, float]:
    amounts = {}
    for pair in pairs or []:
        path, _, amount = pair.rpartition("=")
        try:
            amounts[path] = number(amount)
        except ValueError:
            fail(f"{flag} takes a path and a number, as in /tmp=5, not {pair}", BAD_INPUT)
    return amounts


def _replace(path: Path, text: str) -> None:
    """In one step, as nodes may be running the old file from a shared folder."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o755, exist_ok=False)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}", BAD_INPUT)
