"""The `[launches]` table."""

from nodewarden.settings.table import Table


class LaunchSettings(Table):
    pass
