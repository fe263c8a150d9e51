"""The `[[causes]]` table."""

from nodewarden.settings.table import Table


class CauseSettings(Table):
    pass
