"""AWS Batch job events."""

from nodewarden.documents.events import Document


def read(payload: Document, now: float) -> list[Document] | None:
    return None
