data "azurerm_client_config" "current" {}

resource "azurerm_resource_group" "nodewarden" {
  name     = "nodewarden"
  location = var.location
}

module "nodewarden" {
  source = "../.."

  resource_group = azurerm_resource_group.nodewarden
  mode           = var.mode
  destroy_data   = var.destroy_data
  operators      = { deployer = data.azurerm_client_config.current.object_id }
}
