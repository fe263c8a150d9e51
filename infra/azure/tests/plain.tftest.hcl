mock_provider "azurerm" {
  source          = "./tests/mocks"
  override_during = plan
}

variables {
  resource_group = { name = "nodewarden", location = "eastus" }
  package        = "tests/mocks/empty.zip"
}

run "by_default_it_observes_and_keeps_its_data" {
  command = plan

  assert {
    condition     = startswith(output.settings, "mode = \"observe\"\n") && terraform_data.keeps_data.input
    error_message = "A new deployment must change no node and lose no data."
  }
}

run "nothing_is_reached_with_a_key" {
  command = plan

  assert {
    condition = !anytrue(flatten([
      azurerm_storage_account.data.shared_access_key_enabled,
      azurerm_storage_account.host.shared_access_key_enabled,
      [for topic in azurerm_eventgrid_topic.this : topic.local_auth_enabled],
      azurerm_log_analytics_workspace.this.local_authentication_enabled,
      !azurerm_application_insights.this.local_authentication_disabled,
      azurerm_function_app_flex_consumption.this.webdeploy_publish_basic_authentication_enabled,
    ]))
    error_message = "Something accepts a key or a password."
  }

  assert {
    condition     = !can(regex("(?i)AccountKey|SharedAccess|sig=", jsonencode(azurerm_function_app_flex_consumption.this.app_settings)))
    error_message = "The app's settings hold a key."
  }
}

run "only_event_grid_can_call_the_app" {
  command = plan

  assert {
    condition = (
      azurerm_function_app_flex_consumption.this.site_config[0].ip_restriction_default_action == "Deny" &&
      azurerm_function_app_flex_consumption.this.site_config[0].ip_restriction[*].service_tag == tolist(["AzureEventGrid"])
    )
    error_message = "The app admits someone else."
  }
}

run "every_subscription_calls_a_function_and_keeps_dead_letters" {
  command = plan

  assert {
    condition = alltrue([
      for subscription in azurerm_eventgrid_event_subscription.this :
      length(subscription.azure_function_endpoint) == 1 &&
      subscription.storage_blob_dead_letter_destination[0].storage_blob_container_name == "dead-letters"
    ])
    error_message = "A subscription could lose an event."
  }

  assert {
    condition     = length(azurerm_private_endpoint.services) + length(azurerm_private_endpoint.app) == 0
    error_message = "A plain deployment needs no private endpoint."
  }
}

run "alerts_go_to_the_action_groups" {
  command = plan

  variables {
    action_group_ids = ["/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/ops/providers/Microsoft.Insights/actionGroups/pager"]
  }

  assert {
    condition = alltrue(concat(
      [for name in ["dead-letters", "errors", "silent-sweep"] : azurerm_monitor_scheduled_query_rules_alert_v2.this[name].action[0].action_groups == var.action_group_ids],
      [for alert in azurerm_monitor_metric_alert.undelivered : one(alert.action).action_group_id == var.action_group_ids[0]],
    ))
    error_message = "An alert would reach nobody."
  }
}

run "awkward_names_still_fit" {
  command = plan

  variables {
    name = "a-name-of-23-characters"
    agents = {
      "HPC_1"                                                                = "00000000-0000-0000-0000-000000000002"
      "hpc.1"                                                                = "00000000-0000-0000-0000-000000000004"
      "--the cluster on the third floor, whose name goes on for a long time" = "00000000-0000-0000-0000-000000000005"
    }
  }

  assert {
    condition     = length(azurerm_storage_queue.this) == 4 + 3 && length(azurerm_function_app_flex_consumption.this.name) <= 32
    error_message = "Two clusters share a queue, or the app's name is long enough to clash with another's host id."
  }
}
