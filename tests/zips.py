"""What a zip holds."""

from zipfile import ZipFile


def names(path):
    with ZipFile(path) as archive:
        return archive.namelist()


def top(entries, folder=""):
    return {name.removeprefix(folder).split("/")[0] for name in entries if name.startswith(folder)}
