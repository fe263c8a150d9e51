locals {
  launch_settings      = ""
  launch_app_settings  = {}
  launch_grants        = {}
  launch_system_topics = {}
  launch_subscriptions = {}
}
