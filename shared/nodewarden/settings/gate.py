"""The `[gate]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from nodewarden.settings.table import Positive, Table


def _usable(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(f"{text!r} is blank or holds a NUL")
    return text


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} must be an absolute path")
    return path


def _module(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is not a module: give the name that follows import, as in sklearn")
    return name


def _program(name: str) -> str:
    if not name.startswith("/") and ("/" in name or len(name.split()) > 1):
        raise ValueError(f"{name!r} is neither a program's name nor an absolute path")
    return name


_Text = Annotated[str, AfterValidator(_usable)]
_Path = Annotated[_Text, AfterValidator(_absolute)]
_Program = Annotated[_Text, AfterValidator(_program)]


class GateSettings(Table):
    imports: list[Annotated[str, AfterValidator(_module)]] = []
    commands: list[_Program] = []
    mounts: list[_Path] = []
    files: list[_Path] = []
    free_gb: dict[_Path, Positive] = {}
    free_inodes: dict[_Path, Annotated[int, Field(ge=1)]] = {}
    gpus: Annotated[int, Field(ge=1)] | None = None
    container: _Program | None = None
    dns: list[_Text] = []
    run: list[_Text] = []
    cloud_init: bool = False
    scripts: list[_Text] = []

    python: _Program | None = None
    user: _Text | None = None
    timeout_seconds: Annotated[Positive, Field(le=600)] = 20
    enforce: bool = False
    off_switch: _Path = "/etc/nodewarden/gate.off"

    @property
    def has_checks(self) -> bool:
        how = {"python", "user", "timeout_seconds", "enforce", "off_switch"}
        return any(value for name, value in self if name not in how)
