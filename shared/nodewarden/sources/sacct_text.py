"""Splits the lines of `sacct --parsable2` into rows."""

from collections.abc import Sequence

from nodewarden.sources.sacct import COMMAND, REQUIRED, BadRow, Row

# What users type may hold the separator, which sacct does not escape.
_FREE_TEXT = ("jobname", "comment", "constraints", "workdir", "submitline")


class BadColumns(Exception):
    pass


class Columns:
    def __init__(self, names: Sequence[str]) -> None:
        # --format takes widths, as in NodeList%40.
        self.names = [name.partition("%")[0].strip().lower() for name in names]
        if "jobid" not in self.names and "jobidraw" in self.names:
            self.names[self.names.index("jobidraw")] = "jobid"
        if missing := [name for name in REQUIRED if name.lower() not in self.names]:
            raise BadColumns(f"there is no {', '.join(missing)} column. This gives a good file: {COMMAND}")
        self._free = next((self.names.index(name) for name in _FREE_TEXT if name in self.names), None)

    def row(self, line: str) -> Row:
        fields = line.split("|")
        extra = len(fields) - len(self.names)
        if extra > 0 and not fields[-1] and self.names[-1]:
            fields, extra = fields[:-1], extra - 1  # --parsable ends each line with a separator
        if extra > 0 and self._free is not None:
            fields[self._free : self._free + extra + 1] = [
                "|".join(fields[self._free : self._free + extra + 1])
            ]
        if len(fields) != len(self.names):
            hint = "; is the file cut short?" if extra < 0 else ""
            raise BadRow(f"has {len(fields)} fields where there are {len(self.names)} columns{hint}")
        return dict(zip(self.names, map(str.strip, fields), strict=True))


def is_header(line: str) -> bool:
    names = {name.strip().lower() for name in line.split("|")}
    return len(names & {"jobid", "jobidraw", "nodelist", "state", "start", "end"}) > 1
