"""`nodewarden doctor`"""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import typer

from nodewarden.cli.options import (
    BAD_INPUT,
    COULD_NOT_LOOK,
    PROBLEM,
    Config,
    Json,
    State,
    archive_of,
    open_state,
)
from nodewarden.cli.terminal import print_json, say, table
from nodewarden.core.text import counted
from nodewarden.engine.reports import Reports
from nodewarden.platforms.advice import Advice
from nodewarden.services.cloud import CloudError
from nodewarden.services.connect import connect
from nodewarden.settings import Settings, SettingsError, load_settings
from nodewarden.stores.memory import MemoryStore
from nodewarden.stores.store import Store, StoreError
from nodewarden.upkeep import diagnosis
from nodewarden.upkeep.inspectors import inspectors

_LOW_DISK_BYTES = 500 * 2**20


def doctor(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Check the settings, the store, the rights, the feeds and the platform, and say how to mend each fault.

    It changes nothing. It exits 1 if it finds a problem.

    Example: nodewarden doctor --config nodewarden.toml
    """
    found: list[Advice] = []
    status = 0
    try:
        for advice in _advice(config, state):
            found.append(advice)  # what came before a failure is still worth showing
    except SettingsError as error:
        found.append(Advice("problem", str(error), "correct it; `nodewarden init -o -` shows the settings"))
        status = BAD_INPUT
    except (StoreError, CloudError) as error:
        found.append(Advice("problem", str(error), "check the path or the endpoints, and this user's rights"))
        status = COULD_NOT_LOOK
    problems = sum(advice.level == "problem" for advice in found)
    if as_json:
        print_json(
            {"findings": [{"level": a.level, "finding": a.finding, "fix": a.fix or None} for a in found]}
        )
    else:
        table(("", ""), [(a.level, f"{a.finding}. Fix: {a.fix}" if a.fix else a.finding) for a in found])
        say(f"{counted(problems, 'problem')}.")
    raise typer.Exit(status or (PROBLEM if problems else 0))


def _advice(config: Path | None, state: Path | None) -> Iterator[Advice]:
    settings = load_settings(config)
    yield (
        Advice("fine", f"{config} is valid")
        if config
        else Advice("note", "no settings file was named", "nodewarden init")
    )
    path = state or settings.state
    cloud = None if state else connect(settings)
    if not (cloud or (path and path.exists())):
        finding = f"there is no state file {path} yet" if path else "nothing says where the state is kept"
        yield Advice(
            "problem", finding, "start the agent" if path else "give --state, or set state in the settings"
        )
        yield from _of_platforms([], settings, MemoryStore(), path)
        return
    with open_state(settings, state, read_only=True) as store:
        reports = Reports(store, settings, time.time)
        yield Advice("fine", "the store can be read")
        if cloud:
            yield from diagnosis.of_cloud(cloud, time.time())
        elif path:
            yield from _of_file(path)
        yield from diagnosis.of_engine(reports, settings)
        yield from diagnosis.of_receivers(store, settings, reports.now)
        yield from _of_platforms(reports.call.pool_names(), settings, store, state)


def _of_file(path: Path) -> Iterator[Advice]:
    if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        yield Advice("note", f"this user cannot write {path}, so can change nothing", "use the agent's user")
    if os.name == "posix" and path.stat().st_mode & 0o002:
        yield Advice("problem", f"anyone can write {path}, and so drain nodes", f"chmod o-w {path}")
    if (free := shutil.disk_usage(path.parent).free) < _LOW_DISK_BYTES:
        yield Advice("problem", f"the disk of {path} has {free // 2**20} MiB free", "make room")


def _of_platforms(pools: list[str], settings: Settings, store: Store, state: Path | None) -> Iterator[Advice]:
    found = inspectors(pools, settings, store, lambda: archive_of(settings, state), os.environ, time.time)
    for pool, inspector in found.items():
        yield from (advice._replace(finding=f"{pool}: {advice.finding}") for advice in inspector.advice(pool))
