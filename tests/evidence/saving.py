from nodewarden.evidence.bundles import save_evidence

NOW = 1_767_603_600.0
PACKAGES = "inventory/python-packages.txt"


def save(archive, files, node="n1", **others):
    usual = {"pool": "hpc", "instance": f"i-{node}", "at": NOW, "why": "held", "missed": {}}
    return save_evidence(archive, node=node, files=files, **usual | others)


def packages(**versions):
    return {PACKAGES: "".join(f"{name}\t{version}\n" for name, version in versions.items())}
