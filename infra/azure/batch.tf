locals {
  batch_settings     = ""
  batch_app_settings = {}
  batch_grants       = {}
}
