# Here nothing that Azure chooses is known while planning, as on a first apply.
mock_provider "azurerm" {
  mock_data "azurerm_client_config" {
    defaults = { subscription_id = "00000000-0000-0000-0000-000000000000" }
  }
}

run "everything_can_be_planned_at_once" {
  command = plan

  variables {
    resource_group = { name = "nodewarden", location = "eastus" }
    package        = "tests/mocks/empty.zip"
    mode           = "repair"
    agents         = { hpc = "00000000-0000-0000-0000-000000000002" }
    operators      = { operator = "00000000-0000-0000-0000-000000000003" }
    publishers     = { cyclecloud = "00000000-0000-0000-0000-000000000004" }
    secrets        = { PASSWORD = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/keys/providers/Microsoft.KeyVault/vaults/hpc/secrets/cyclecloud" }
    launches       = { resource_groups = ["nodes"], health_events = true, cyclecloud_events = true }

    azure_batch = {
      accounts = {
        batch = {
          id          = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/batch/providers/Microsoft.Batch/batchAccounts/batch"
          endpoint    = "batch.example"
          service_log = true
        }
      }
    }

    network = {
      functions_subnet_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hpc/subnets/functions"
      endpoints_subnet_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hpc/subnets/endpoints"
      dns_zone_ids = {
        for zone in ["blob", "queue", "table", "topic", "sites"] :
        zone => "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/privateDnsZones/${zone}.example"
      }
    }
  }

  assert {
    condition = alltrue([
      for key, endpoint in azurerm_private_endpoint.services :
      endswith(endpoint.private_dns_zone_group[0].private_dns_zone_ids[0], "/${endpoint.private_service_connection[0].subresource_names[0]}.example")
    ])
    error_message = "An endpoint is registered in another service's zone."
  }

  assert {
    condition     = alltrue([for subscription in azurerm_eventgrid_system_topic_event_subscription.this : subscription.storage_queue_endpoint[0].queue_name == "events"])
    error_message = "Azure's own events must go into the queue too."
  }
}
