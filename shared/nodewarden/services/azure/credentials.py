"""Who nodewarden is to Azure."""

from azure.core.credentials import TokenCredential
from azure.identity import DefaultAzureCredential


def credential() -> TokenCredential:
    """A service principal from the environment, else the machine's managed identity, else the `az` login.

    `AZURE_TOKEN_CREDENTIALS` picks one of those, and `AZURE_CLIENT_ID` one of several managed identities.
    No token is asked for until a client needs one.
    """
    return DefaultAzureCredential()
