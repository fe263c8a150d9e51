"""`nodewarden evidence`"""


def evidence() -> None:
    raise NotImplementedError
