locals {
  batch_settings = ""
  batch_rights   = []
  batch_rules    = {}
}
