"""The settings file, a module for each of its tables."""

from nodewarden.settings.file import Settings, SettingsError, load_settings, read_settings

__all__ = ["Settings", "SettingsError", "load_settings", "read_settings"]
