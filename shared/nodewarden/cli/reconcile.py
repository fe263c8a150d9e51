"""`nodewarden reconcile`"""


def reconcile() -> None:
    raise NotImplementedError
