"""Writes the fixtures of this version into a new folder: `python -m tests.compatibility.freeze`."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from itertools import count
from pathlib import Path

from msgspec import inspect, msgpack

from emulators.aws.moto import running_moto
from emulators.aws.stack import client, create_stack
from emulators.azure.stack import azure_stack
from emulators.isolation import isolate, with_variables
from nodewarden.backends.connect import connect
from nodewarden.backends.local.archive import FolderArchive
from nodewarden.backends.local.sqlite import SqliteStore
from nodewarden.backends.records import FORMAT, decode
from nodewarden.engine.operator import Operator
from nodewarden.evidence.bundles import save_evidence
from nodewarden.settings import read_settings
from tests.command import report
from tests.compatibility.kinds import KINDS
from tests.scene import EPOCH, HOUR, Scene, black_hole, burn, checks, event, names, ready

QUESTIONS = "status", "explain n0", "explain n1", "why n0-10-2", "victims n0", "history", "incidents --all"


def filled(kind, numbers):
    """A value of this type in which no field has its default, and no two are alike."""
    match kind:
        case inspect.StructType():
            return kind.cls(**{field.name: filled(field.type, numbers) for field in kind.fields})
        case inspect.NamedTupleType():
            return kind.cls(*(filled(field.type, numbers) for field in kind.fields))
        case inspect.UnionType():
            choices = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
            return filled(choices[next(numbers) % len(choices)], numbers)
        case inspect.TupleType():
            return [filled(each, numbers) for each in kind.item_types]
        case inspect.CollectionType():
            return [filled(kind.item_type, numbers)]
        case inspect.DictType():
            return {filled(kind.key_type, numbers): filled(kind.value_type, numbers)}
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.StrType(pattern=str()):  # a token
            return f"{next(numbers):032x}"
    number = next(numbers)
    plain = {
        inspect.BoolType: True,
        inspect.IntType: number,
        inspect.FloatType: number + 0.5,
        inspect.BytesType: b"%d" % number,
    }
    return plain.get(type(kind), f"text {number}")


def tell_a_story(store):
    scene = Scene(store).play(
        *(ready([node], instance=f"i-{node}", labels={"image": "v1"}) for node in names(10))
    )
    scene.play(
        ready(["n1"], 1, instance="i-n1", checks=checks("fail")), black_hole(message="No module named 'tqdm'")
    )
    scene.play(*(burn(node, 300, 2, owner="two", workload="typo") for node in names(10)[2:8]))
    launch = {"request": "job-1", "provider": "ec2", "scope": "us-east-1"}
    scene.play(
        [event("instance.requested", 310, **launch), event("node.gone", 311, node="n9", instance="i-n9")]
    )
    operator = Operator(scene.queries.context, "ops@head", "maintenance")
    operator.pause("other", HOUR)
    operator.silence("hpc", "n[2-3]", ["n2", "n3"], EPOCH + HOUR, HOUR)


def copy(state, text):
    store = connect(read_settings(text, "the settings")).store
    with closing(sqlite3.connect(state)) as database:
        for partition, row, data, expires_at in database.execute(
            "SELECT part, row, data, expires_at FROM records"
        ):
            store.put((partition, row), decode(data), None, expires_at)


def dump(path, rows):
    lines = (json.dumps(row, default=lambda data: {"base64": b64encode(data).decode()}) for row in rows)
    path.write_text("".join(f"{line}\n" for line in lines))


def main():
    isolate()
    folder = Path(__file__).with_name(f"format-{FORMAT}")
    if earlier := list(folder.parent.glob(f"{folder.name}*")):
        folder = folder.with_name(f"{folder.name}.{len(earlier)}")
    folder.mkdir()
    dump(
        folder / "kinds.jsonl",
        ([name, msgpack.encode(filled(inspect.type_info(kind), count(7)))] for name, kind in KINDS.items()),
    )
    with closing(SqliteStore(state := folder / "state.sqlite")) as store:
        tell_a_story(store)
    archive = FolderArchive.beside(state)
    save_evidence(
        archive,
        pool="hpc",
        node="n0",
        instance="i-n0",
        at=EPOCH,
        why="held",
        files={"dmesg": "Xid 79"},
        missed={},
    )
    dump(folder / "answers.jsonl", ([asked, report(*asked.split(), "--state", state)] for asked in QUESTIONS))
    with running_moto() as url, with_variables({"AWS_ENDPOINT_URL": url}):
        copy(state, text := create_stack())
        dump(
            folder / "dynamodb.jsonl",
            client("dynamodb").scan(TableName=read_settings(text, "").aws.table)["Items"],
        )
    with azure_stack() as stack:
        copy(state, stack.settings)
        dump(folder / "tables.jsonl", map(dict, stack.table().list_entities()))


if __name__ == "__main__":
    main()
