# What Azure would answer, in the shapes that the provider accepts.

mock_data "azurerm_client_config" {
  defaults = {
    subscription_id = "00000000-0000-0000-0000-000000000000"
    tenant_id       = "00000000-0000-0000-0000-000000000009"
    object_id       = "00000000-0000-0000-0000-000000000003"
  }
}

mock_resource "azurerm_storage_account" {
  defaults = {
    id                     = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.Storage/storageAccounts/data"
    primary_blob_endpoint  = "https://data.blob.example/"
    primary_queue_endpoint = "https://data.queue.example/"
    primary_table_endpoint = "https://data.table.example/"
  }
}

override_resource {
  target          = azurerm_storage_account.host
  override_during = plan
  values = {
    id                     = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.Storage/storageAccounts/host"
    primary_blob_endpoint  = "https://host.blob.example/"
    primary_queue_endpoint = "https://host.queue.example/"
    primary_table_endpoint = "https://host.table.example/"
  }
}

mock_resource "azurerm_user_assigned_identity" {
  defaults = {
    id           = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.ManagedIdentity/userAssignedIdentities/functions"
    principal_id = "00000000-0000-0000-0000-000000000001"
    client_id    = "00000000-0000-0000-0000-000000000011"
  }
}

mock_resource "azurerm_service_plan" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.Web/serverFarms/plan"
  }
}

mock_resource "azurerm_function_app_flex_consumption" {
  defaults = {
    id               = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.Web/sites/app"
    default_hostname = "app.example"
    identity         = { principal_id = "00000000-0000-0000-0000-000000000012" }
  }
}

mock_resource "azurerm_eventgrid_topic" {
  defaults = {
    id       = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventGrid/topics/cloudevents"
    endpoint = "https://cloudevents.example/api/events"
    identity = { principal_id = "00000000-0000-0000-0000-000000000013" }
  }
}

override_resource {
  target          = azurerm_eventgrid_topic.this["eventgrid"]
  override_during = plan
  values = {
    id       = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventGrid/topics/eventgrid"
    endpoint = "https://eventgrid.example/api/events"
    identity = { principal_id = "00000000-0000-0000-0000-000000000014" }
  }
}

mock_resource "azurerm_eventgrid_system_topic" {
  defaults = {
    id       = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.EventGrid/systemTopics/system"
    identity = { principal_id = "00000000-0000-0000-0000-000000000015" }
  }
}

mock_resource "azurerm_log_analytics_workspace" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.OperationalInsights/workspaces/logs"
  }
}

mock_resource "azurerm_application_insights" {
  defaults = {
    id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodewarden/providers/Microsoft.Insights/components/insights"
  }
}

mock_resource "azurerm_role_definition" {
  defaults = {}
}
