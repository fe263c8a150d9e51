"""Reads files of job history into events in order of time, and accounts for every row."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import BinaryIO, TypeVar

from nodewarden.core.durations import DAY, spoken
from nodewarden.core.events import Event, TaskReport
from nodewarden.settings.slurm import SlurmSettings
from nodewarden.sources import sacct_json
from nodewarden.sources.events import read_line
from nodewarden.sources.files import PEEKED_BYTES, unpacked
from nodewarden.sources.lines import TOO_LONG, bounded_lines
from nodewarden.sources.sacct import COMMAND, BadRow, JobRun, NotARun, Row, RowReader, as_reports
from nodewarden.sources.sacct_text import BadColumns, Columns, is_header

T = TypeVar("T")

_LONGEST_GAP_SECONDS = 5 * 365 * DAY  # a row later than this after the rest has a wrong time
_SACCT_JSON = re.compile(rb'\s*\{\s*"(jobs|meta|errors|warnings)"\s*:')

_Where = tuple[str, int]  # "FILE: line", and its number


class BadHistory(Exception):
    """Nothing can be read from the file."""


class History:
    def __init__(
        self, settings: SlurmSettings, columns: Sequence[str], complain: Callable[[str], None]
    ) -> None:
        self.skipped: Counter[str] = Counter()
        self.attempts = 0
        self._reader, self._complain = RowReader(settings), complain
        self._items: list[JobRun | Event] = []
        self._places: list[_Where] = []
        try:
            self._columns = Columns(columns) if columns else None
        except BadColumns as error:
            raise BadHistory(f"--columns: {error}") from None

    def read(self, name: str, file: BinaryIO) -> None:
        """Tells the format from the content. A file that breaks off gives what came before."""
        rows_before = len(self._items)
        try:
            content = unpacked(file)
            start = content.peek(PEEKED_BYTES)
            if _SACCT_JSON.match(start):
                self._read_sacct_json(name, content)
            elif _holds_events(start):
                self._read_events(name, content, whole=_is_one_document(start))
            else:
                self._read_sacct_text(name, content)
        except (EOFError, zlib.error, gzip.BadGzipFile, sacct_json.BadJson) as error:
            cause = "the gzip file is cut short" if isinstance(error, EOFError) else error
            if len(self._items) == rows_before and not self.skipped:
                raise BadHistory(f"{name}: {cause}") from None
            kind, number = self._places[-1] if len(self._items) > rows_before else (f"{name}: line", 0)
            self._bad((kind, number + 1), f"{cause}; the rest of the file is lost")

    def events(self) -> list[Event]:
        """Call once, after the last `read`."""
        items = self._without_far_future()
        self._items, self._places = [], []
        runs = [item for item in items if isinstance(item, JobRun)]
        events: list[Event] = [item for item in items if not isinstance(item, JobRun)]
        reported = {(e.pool, *e.attempt.key) for e in events if isinstance(e, TaskReport)}
        self.attempts = len(runs) + len(reported)
        events += as_reports(runs)
        events.sort(key=lambda event: event.time)
        return events

    def _read_sacct_json(self, name: str, content: BinaryIO) -> None:
        label = f"{name}: job"
        for number, job in enumerate(sacct_json.jobs(content), 1):
            self._add_row((label, number), sacct_json.as_row, job)

    def _read_sacct_text(self, name: str, content: BinaryIO) -> None:
        columns, label, preamble = self._columns, f"{name}: line", False
        for number, raw in enumerate(bounded_lines(content), 1):
            line = (raw or b"").decode(errors="replace").strip("\r\n\ufeff")
            if raw is None:
                self._bad((label, number), TOO_LONG)
            elif is_header(line):
                try:
                    columns = Columns(line.removesuffix("|").split("|"))
                except BadColumns as error:
                    raise BadHistory(f"{label} {number}: {error}") from None
            elif columns and line.strip():
                self._add_row((label, number), columns.row, line)
            elif line.count("|") >= 4:
                raise BadHistory(
                    f"{label} {number}: there is no header; name the fields with --columns JobID,..."
                )
            else:
                preamble |= bool(line.strip())
        if preamble and not columns:
            raise BadHistory(
                f"{name} holds neither nodewarden events nor sacct's rows. This gives a good file: {COMMAND}"
            )

    def _add_row(self, where: _Where, split: Callable[[T], Row], raw: T) -> None:
        try:
            self._items.append(self._reader.read(split(raw)))
            self._places.append(where)
        except NotARun as what:
            self.skipped[str(what)] += 1
        except BadRow as error:
            self._bad(where, str(error))

    def _read_events(self, name: str, content: BinaryIO, *, whole: bool) -> None:
        label = f"{name}: line"
        lines: Iterable[bytes | None] = [content.read()] if whole else bounded_lines(content)
        for number, line in enumerate(lines, 1):
            events, complaints = (
                ([], [TOO_LONG]) if line is None else read_line(line) if line.strip() else ([], [])
            )
            self._items += events
            self._places += [(label, number)] * len(events)
            for complaint in complaints:
                self._bad((label, number), complaint)

    def _without_far_future(self) -> list[JobRun | Event]:
        times = sorted(map(_latest_time, self._items))
        gaps = (
            pair
            for pair in pairwise(times[(len(times) - 1) // 2 :])
            if pair[1] - pair[0] > _LONGEST_GAP_SECONDS
        )
        last_good = next(gaps, None)
        if last_good is None:
            return self._items
        for item, where in zip(self._items, self._places, strict=True):
            if (ahead := _latest_time(item) - last_good[0]) > 0:
                self._bad(where, f"its time is far in the future, {spoken(ahead)} after the rest")
        return [item for item in self._items if _latest_time(item) <= last_good[0]]

    def _bad(self, where: _Where, cause: str) -> None:
        self.skipped["bad"] += 1
        self._complain(f"{where[0]} {where[1]}: {cause}")


def _latest_time(item: JobRun | Event) -> float:
    return item.attempt.ended or item.attempt.at if isinstance(item, JobRun) else item.time


def _holds_events(start: bytes) -> bool:
    """The first line may be the broken one, so any of the first few will do."""
    return any(
        re.match(rb'\s*(\[\s*)?(\{\s*("|$)|\]|$)', line) and line.strip() for line in start.splitlines()[:20]
    )


def _is_one_document(start: bytes) -> bool:
    """Whether it is indented JSON, not an event a line."""
    return re.match(rb'\s*(\[\s*\{|\[|\{)[ \t\r]*\n\s*["{]', start) is not None and b'\n{"' not in start
