"""The `[gate]` table."""

from nodewarden.settings.table import Table


class GateSettings(Table):
    pass
