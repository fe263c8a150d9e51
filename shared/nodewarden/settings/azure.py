"""The `[azure]` table."""

from nodewarden.settings.table import Table


class AzureSettings(Table):
    pass
