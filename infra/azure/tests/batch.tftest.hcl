mock_provider "azurerm" {
  source          = "./tests/mocks"
  override_during = plan
}

variables {
  resource_group = { name = "nodewarden", location = "eastus" }
  package        = "tests/mocks/empty.zip"

  network = {
    functions_subnet_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hpc/subnets/functions"
    endpoints_subnet_id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hpc/subnets/endpoints"
  }
  azure_batch = {
    accounts = {
      lab = {
        id          = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/hpc/providers/Microsoft.Batch/batchAccounts/lab"
        endpoint    = "lab.eastus.batch.azure.com"
        service_log = true
      }
    }
  }
}

run "a_private_hub_admits_azure_monitor_and_the_functions" {
  command = plan

  assert {
    condition = (
      !azurerm_eventhub_namespace.batch_log[0].public_network_access_enabled &&
      azurerm_eventhub_namespace.batch_log[0].network_rulesets[0].trusted_service_access_enabled &&
      length(azurerm_private_endpoint.batch_log) == 1
    )
    error_message = "The hub is open to the internet, or closed to those who need it."
  }
}

run "an_account_goes_under_its_own_name" {
  command = plan

  variables {
    azure_batch = {
      accounts = {
        other = {
          id       = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/hpc/providers/Microsoft.Batch/batchAccounts/lab"
          endpoint = "lab.eastus.batch.azure.com"
        }
      }
    }
  }

  expect_failures = [var.azure_batch]
}
