"""Finds the cloud that the settings name. No SDK is imported until then."""

from nodewarden.services.cloud import Cloud
from nodewarden.settings import Settings, SettingsError


def connect(settings: Settings) -> Cloud | None:
    try:
        if settings.aws:
            from nodewarden.services.aws.cloud import AwsCloud

            return AwsCloud(settings.aws)
        if settings.azure:
            from nodewarden.services.azure.cloud import AzureCloud

            return AzureCloud(settings.azure)
    except ModuleNotFoundError as error:
        extra = "aws" if settings.aws else "azure"
        raise SettingsError(
            f"[{extra}] needs the {error.name} package: install nodewarden with its {extra} extra"
        ) from error
    return None
