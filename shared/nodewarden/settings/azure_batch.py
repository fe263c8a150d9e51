"""The `[azure_batch]` table."""

from nodewarden.settings.table import Table


class AzureBatchSettings(Table):
    pass
