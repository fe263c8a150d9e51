# A deployment that only observes. The region and the credentials come from the environment.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.8"
    }
  }
}

module "nodewarden" {
  source = "../.."
}

output "settings" {
  description = "Save it as nodewarden.toml."
  value       = module.nodewarden.settings
}
