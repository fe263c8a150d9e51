mock_resource "azurerm_eventhub_namespace" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventHub/namespaces/log"
  }
}

mock_resource "azurerm_eventhub" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventHub/namespaces/log/eventhubs/batch-log"
  }
}

mock_resource "azurerm_eventhub_namespace_authorization_rule" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventHub/namespaces/log/authorizationRules/azure-monitor"
  }
}
