"""Creates instances, and settles the creates whose outcome is unknown. These names are the public ones."""

from nodewarden.clouds.driver import BadRequest
from nodewarden.launches.launcher import Launcher
from nodewarden.launches.outcomes import Intent, Outcome

__all__ = ["BadRequest", "Intent", "Launcher", "Outcome"]
