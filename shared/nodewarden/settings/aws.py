"""The `[aws]` table."""

from nodewarden.settings.table import Table


class AwsSettings(Table):
    pass
