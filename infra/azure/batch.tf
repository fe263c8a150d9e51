variable "azure_batch" {
  description = "The Batch accounts to watch, by name, and how. See docs/azure-batch.md."
  type = object({
    accounts = map(object({
      id          = string
      endpoint    = string
      service_log = optional(bool, false) # the account must be in the deployment's region
    }))
    reruns                 = optional(bool) # whether tasks may be reactivated; by default only in repair mode
    watch                  = optional(list(string))
    managed_jobs           = optional(list(string))
    boot_minutes           = optional(number)
    unusable_minutes       = optional(number)
    pause_autoscale        = optional(bool)
    event_hubs_dns_zone_id = optional(string) # in a private deployment: privatelink.servicebus.windows.net
  })
  default  = { accounts = {} }
  nullable = false

  validation {
    condition = alltrue([
      for name, account in var.azure_batch.accounts :
      can(regex("^[a-z0-9]{3,24}$", name)) && endswith(lower(account.id), "/providers/microsoft.batch/batchaccounts/${name}")
    ])
    error_message = "Each Batch account goes under its own name, with its resource id."
  }

  validation {
    condition     = alltrue([for account in values(var.azure_batch.accounts) : can(regex("^(https://)?[A-Za-z0-9.-]+/?$", account.endpoint))])
    error_message = "A Batch account's endpoint looks like name.westeurope.batch.azure.com."
  }

  validation {
    condition     = alltrue([for minutes in [var.azure_batch.boot_minutes, var.azure_batch.unusable_minutes] : coalesce(minutes, 1) > 0])
    error_message = "boot_minutes and unusable_minutes must be above zero."
  }
}

locals {
  batch_accounts = var.azure_batch.accounts
  batch_logged   = { for name, account in local.batch_accounts : name => account.id if account.service_log }
  has_batch_log  = length(local.batch_logged) > 0
  batch_acts     = var.mode != "observe"
  batch_reruns   = local.batch_acts && coalesce(var.azure_batch.reruns, var.mode == "repair")
  batch_pauses   = var.mode == "repair" && var.azure_batch.pause_autoscale == true

  batch_settings = length(local.batch_accounts) == 0 ? "" : join("", concat(
    ["[azure_batch]\n"],
    [
      for name in ["watch", "managed_jobs", "boot_minutes", "unusable_minutes", "pause_autoscale"] :
      "${name} = ${jsonencode(var.azure_batch[name])}\n" if var.azure_batch[name] != null
    ],
    ["[azure_batch.accounts]\n"],
    [for name, account in local.batch_accounts : "${name} = \"https://${trimprefix(account.endpoint, "https://")}\"\n"],
  ))

  batch_app_settings = merge(
    { for name, value in { AzureWebJobs_batch_log_Disabled = "true" } : name => value if !local.has_batch_log },
    {
      for name, value in {
        NODEWARDEN_BATCH_LOG__fullyQualifiedNamespace = "${local.unique_name}.servicebus.windows.net"
        NODEWARDEN_BATCH_LOG__credential              = "managedidentity"
        NODEWARDEN_BATCH_LOG__clientId                = local.client_id
      } : name => value if local.has_batch_log
    },
  )

  # Batch has no right for a node alone, so whoever may disable one may also change its pool.
  batch_grants = {
    functions-batch = {
      who    = "functions"
      scopes = { for name, account in local.batch_accounts : name => account.id }
      actions = [
        for right, is_needed in { read = true, write = local.batch_acts, "disableAutoscale/action" = local.batch_pauses } :
        "Microsoft.Batch/batchAccounts/pools/${right}" if is_needed
      ]
      data_actions = [
        for right in ["read", "write"] : "Microsoft.Batch/batchAccounts/jobs/${right}" if right == "read" || local.batch_reruns
      ]
    }
    operators-batch = {
      who          = "operators"
      scopes       = { for name, account in local.batch_accounts : name => account.id }
      actions      = ["Microsoft.Batch/batchAccounts/pools/read"]
      data_actions = ["Microsoft.Batch/batchAccounts/jobs/read"]
    }
  }
}

resource "azurerm_eventhub_namespace" "batch_log" {
  count = local.has_batch_log ? 1 : 0

  name                = local.unique_name
  resource_group_name = var.resource_group.name
  location            = var.resource_group.location
  tags                = local.tags

  sku                           = local.is_private ? "Standard" : "Basic" # Basic has no private endpoints
  minimum_tls_version           = "1.2"
  public_network_access_enabled = !local.is_private

  network_rulesets = !local.is_private ? null : [{
    default_action                 = "Deny"
    public_network_access_enabled  = false
    trusted_service_access_enabled = true # Azure Monitor is one
    ip_rule                        = []
    virtual_network_rule           = []
  }]
}

resource "azurerm_eventhub" "batch_log" {
  count = local.has_batch_log ? 1 : 0

  name              = "batch-log"
  namespace_id      = azurerm_eventhub_namespace.batch_log[0].id
  partition_count   = 4
  message_retention = 1
}

# Azure Monitor sends with a key, and wants all three rights on it. The functions have no use for it.
resource "azurerm_eventhub_namespace_authorization_rule" "batch_log" {
  count = local.has_batch_log ? 1 : 0

  name                = "azure-monitor"
  namespace_name      = azurerm_eventhub_namespace.batch_log[0].name
  resource_group_name = var.resource_group.name

  listen = true
  send   = true
  manage = true
}

resource "azurerm_monitor_diagnostic_setting" "batch_log" {
  for_each = local.batch_logged

  name                           = local.unique_name
  target_resource_id             = each.value
  eventhub_name                  = azurerm_eventhub.batch_log[0].name
  eventhub_authorization_rule_id = azurerm_eventhub_namespace_authorization_rule.batch_log[0].id

  enabled_log {
    category = "ServiceLog"
  }
}

resource "azurerm_role_assignment" "batch_log" {
  count = local.has_batch_log ? 1 : 0

  role_definition_name = "Azure Event Hubs Data Receiver"
  scope                = azurerm_eventhub.batch_log[0].id
  principal_id         = azurerm_user_assigned_identity.functions.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_private_endpoint" "batch_log" {
  count = local.has_batch_log && local.is_private ? 1 : 0

  name                = "${var.name}-batch-log"
  resource_group_name = var.resource_group.name
  location            = var.resource_group.location
  tags                = local.tags
  subnet_id           = var.network.endpoints_subnet_id

  private_service_connection {
    name                           = "batch-log"
    private_connection_resource_id = azurerm_eventhub_namespace.batch_log[0].id
    subresource_names              = ["namespace"]
    is_manual_connection           = false
  }

  dynamic "private_dns_zone_group" {
    for_each = compact([var.azure_batch.event_hubs_dns_zone_id])

    content {
      name                 = "default"
      private_dns_zone_ids = [private_dns_zone_group.value]
    }
  }
}
