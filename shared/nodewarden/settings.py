"""The settings file, and the policy that it gives each pool."""

import re
import tomllib
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from nodewarden.core.durations import DAY, HOUR, MINUTE
from nodewarden.core.policy import Mode, Policy

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SettingsError(Exception):
    """The settings cannot be used. The message names the setting."""


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class _PoolSettings(_Table):
    mode: Mode | None = None
    paused: bool = False
    reruns: bool | None = None
    rerun_within_minutes: Annotated[_Positive, Field(le=24 * 60)] = 120
    hold_minutes: Annotated[_Positive, Field(le=60)] = 5
    quarantine_minutes: _Positive = 120
    # A quarantined node is still judged, so its quarantine must not outlast the records of its controls.
    max_quarantine_hours: Annotated[_Positive, Field(le=24)] = 24
    max_out_percent: Annotated[_Positive, Field(le=20)] = 20
    max_out_nodes: Annotated[int, Field(ge=1, le=200)] = 200
    can_launch: bool = False
    forget_after_days: Annotated[_Positive, Field(ge=2)] = 30
    family: Annotated[str, Field(min_length=1, max_length=50)] | None = None


class WorkloadRule(_Table):
    """Recognises a workload by its job name."""

    name: str
    managed: bool = False

    @field_validator("name")
    @classmethod
    def _has_a_workload_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groupindex
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from error
        if "workload" not in groups:
            raise ValueError("needs a group named workload, as in (?P<workload>...)")
        return pattern


class SlurmSettings(_Table):
    owner: Literal["user", "account"] = "user"
    workloads: list[WorkloadRule] = []


class _File(_PoolSettings):
    state: Annotated[str, Field(min_length=1)] | None = None
    max_time_jump_days: _Positive = 180
    slurm: SlurmSettings = SlurmSettings()
    pools: dict[str, _PoolSettings] = {}


class Settings:
    def __init__(
        self,
        table: dict[str, Any] | None = None,
        *,
        default_mode: Mode = "observe",
        dry: bool = False,
        folder: Path = Path(),
    ) -> None:
        """`dry` observes every pool, whatever the file says. Paths are relative to `folder`."""
        try:
            self._file = _File.model_validate(table or {})
        except ValidationError as error:
            raise SettingsError("; ".join(map(_complaint, error.errors()))) from error
        self._default_mode, self._dry = default_mode, dry
        self.state = folder / Path(self._file.state).expanduser() if self._file.state else None
        self.slurm = self._file.slurm
        self.max_time_jump_seconds = self._file.max_time_jump_days * DAY
        self._default = self._policy(self._file, "")
        self._overrides = {
            pattern: self._policy(pool, f'pools."{pattern}".') for pattern, pool in self._file.pools.items()
        }

    def policy(self, pool: str) -> Policy:
        """That of the table named for the pool, or else of the first whose pattern matches it."""
        if pool in self._overrides:
            return self._overrides[pool]
        return next(
            (p for pattern, p in self._overrides.items() if fnmatchcase(pool, pattern)), self._default
        )

    def _policy(self, table: _PoolSettings, where: str) -> Policy:
        chosen = self._file.model_copy(update={name: getattr(table, name) for name in table.model_fields_set})
        mode = chosen.mode or self._default_mode
        if table.reruns and mode == "observe" and chosen.mode:
            raise SettingsError(f'{where}reruns = true contradicts mode = "observe", which changes nothing')
        if chosen.hold_minutes > chosen.quarantine_minutes:
            raise SettingsError(
                f"{where}hold_minutes ({chosen.hold_minutes:g}) is longer than"
                f" quarantine_minutes ({chosen.quarantine_minutes:g})"
            )
        if chosen.quarantine_minutes * MINUTE > chosen.max_quarantine_hours * HOUR:
            raise SettingsError(
                f"{where}quarantine_minutes ({chosen.quarantine_minutes:g}) is longer than"
                f" max_quarantine_hours ({chosen.max_quarantine_hours:g})"
            )
        return Policy(
            mode="observe" if self._dry else mode,
            paused=chosen.paused,
            reruns=mode == "repair" if chosen.reruns is None else chosen.reruns,
            rerun_within_seconds=chosen.rerun_within_minutes * MINUTE,
            hold_seconds=chosen.hold_minutes * MINUTE,
            quarantine_seconds=chosen.quarantine_minutes * MINUTE,
            max_quarantine_seconds=chosen.max_quarantine_hours * HOUR,
            max_out_percent=chosen.max_out_percent,
            max_out_nodes=chosen.max_out_nodes,
            can_launch=chosen.can_launch,
            forget_after_seconds=chosen.forget_after_days * DAY,
            family=chosen.family or "",
        )


def load_settings(path: Path | None, *, default_mode: Mode = "observe", dry: bool = False) -> Settings:
    if path is None:
        return Settings(default_mode=default_mode, dry=dry)
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return Settings(tomllib.loads(text), default_mode=default_mode, dry=dry, folder=path.parent)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from error
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from error


def _complaint(error: Any) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"{name}: {error['msg'].removeprefix('Value error, ')}"
    known = {*_File.model_fields, *SlurmSettings.model_fields, *WorkloadRule.model_fields} - {
        error["loc"][-1]
    }
    hints = get_close_matches(error["loc"][-1], sorted(known), n=1)
    return f"{name} is not a setting" + (f" (did you mean {hints[0]}?)" if hints else "")
