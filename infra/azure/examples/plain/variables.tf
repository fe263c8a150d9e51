variable "location" {
  description = "A region that offers Flex Consumption."
  type        = string
  default     = "eastus"
}

variable "mode" {
  description = "observe, quarantine or repair."
  type        = string
  default     = "observe"
}

variable "destroy_data" {
  description = "Lets Terraform destroy the state and the evidence."
  type        = bool
  default     = false
}
