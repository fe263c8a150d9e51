"""`nodewarden classify`"""


def classify() -> None:
    raise NotImplementedError
