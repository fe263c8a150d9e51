# What Azure's own services need, in the built-in roles that their documentation asks for.

resource "azurerm_role_assignment" "host" {
  for_each = merge(
    {
      blobs     = { role = "Storage Blob Data Owner", scope = azurerm_storage_account.host.id }
      queues    = { role = "Storage Queue Data Contributor", scope = azurerm_storage_account.host.id }
      tables    = { role = "Storage Table Data Contributor", scope = azurerm_storage_account.host.id }
      telemetry = { role = "Monitoring Metrics Publisher", scope = azurerm_application_insights.this.id }
    },
    { for name in local.trigger_queues : name => { role = "Storage Queue Data Contributor", scope = local.queue_ids[name] } },
  )

  role_definition_name = each.value.role
  scope                = each.value.scope
  principal_id         = azurerm_user_assigned_identity.functions.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_role_assignment" "secrets" {
  for_each = var.secrets

  role_definition_name = "Key Vault Secrets User"
  scope                = each.value
  principal_id         = azurerm_function_app_flex_consumption.this.identity[0].principal_id
  principal_type       = "ServicePrincipal"
}

# On the whole account: Event Grid refuses a subscription whose role is only on the container or the queue.
resource "azurerm_role_assignment" "event_grid" {
  for_each = merge(
    { for key, topic in local.topics : "${key}/letters" => { id = topic.principal_id, role = "Storage Blob Data Contributor" } },
    { for key, topic in local.topics : "${key}/events" => { id = topic.principal_id, role = "Storage Queue Data Message Sender" } if local.is_private },
  )

  role_definition_name = each.value.role
  scope                = azurerm_storage_account.data.id
  principal_id         = each.value.id
  principal_type       = "ServicePrincipal"
}
