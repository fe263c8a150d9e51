"""Event Grid and a storage account, as a deployment's services."""
