"""`nodewarden normalize`"""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from nodewarden.cli.messages import readings
from nodewarden.cli.options import Config
from nodewarden.cli.terminal import warn
from nodewarden.settings import load_settings
from nodewarden.sources.events import as_cloud_event

Files = Annotated[
    list[Path] | None, typer.Argument(metavar="FILE...", help="JSON, or JSON lines. Default: standard input.")
]


def normalize(files: Files = None, config: Config = None) -> None:
    """Print a cloud's own payloads as nodewarden events, one a line.

    It calls no cloud, and says on standard error why it ignored a payload.

    Example: nodewarden normalize job-state-change.json | nodewarden pipe --event-time
    """
    load_settings(config)
    for where, reading in readings(files or [], time.time()):
        if reading.problem:
            warn(f"{where}: ignored: {reading.problem}")
        for event in reading.events:
            print(json.dumps(as_cloud_event(event)))
