output "settings" {
  description = "The settings file for operators and agents. It holds no secret."
  value       = local.settings
}

output "topics" {
  description = "The topics by schema. Decisions are published to `cloudevents`, and CycleCloud is pointed at `eventgrid`."
  value       = { for key, topic in azurerm_eventgrid_topic.this : key => { id = topic.id, endpoint = topic.endpoint } }
}

output "function_app_id" {
  description = "The function app."
  value       = azurerm_function_app_flex_consumption.this.id
}

output "functions_principal_id" {
  description = "The identity that the functions act as."
  value       = azurerm_user_assigned_identity.functions.principal_id
}

output "storage_account_id" {
  description = "The account that holds the state, the queues, the evidence and the dead letters."
  value       = azurerm_storage_account.data.id
}

output "application_insights_id" {
  description = "Where the logs and the metrics are."
  value       = azurerm_application_insights.this.id
}
