"""Azure Resource Manager and Resource Health events."""

from nodewarden.documents.events import Document


def read(payload: Document, now: float) -> list[Document] | None:
    return None
