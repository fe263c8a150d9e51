"""An empty deployment on either cloud's emulator."""

from contextlib import contextmanager

from nodewarden.services.connect import connect
from nodewarden.settings import read_settings


@contextmanager
def settings_on(name, request, agents=()):
    """The text of its settings file, in repair mode."""
    if name == "aws":
        from tests.aws.stack import create_stack

        request.getfixturevalue("moto")
        yield 'mode = "repair"\n' + create_stack(agents)
    else:
        from tests.azure.stack import azure_stack

        with azure_stack("repair", agents) as stack:
            yield stack.settings


@contextmanager
def cloud_on(name, request, agents=()):
    with settings_on(name, request, agents) as text:
        yield connect(read_settings(text, "the settings"))
