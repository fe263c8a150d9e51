"""The `[aws_batch]` table."""

from nodewarden.settings.table import Table


class AwsBatchSettings(Table):
    pass
