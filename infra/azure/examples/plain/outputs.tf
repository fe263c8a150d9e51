output "settings" {
  description = "The settings file for operators and agents."
  value       = module.nodewarden.settings
}
