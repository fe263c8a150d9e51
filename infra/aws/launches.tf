locals {
  launch_settings = ""
  launch_rights   = []
  launch_rules    = {}
}
