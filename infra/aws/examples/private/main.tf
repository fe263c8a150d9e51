# Quarantines the nodes of one Slurm cluster, from inside your VPC, and tells you of alarms.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.8"
    }
  }
}

variable "cluster" {
  description = "The Slurm cluster's name."
  type        = string
}

variable "head_node_role" {
  description = "The name of the head node's IAM role."
  type        = string
}

variable "vpc" {
  description = "Subnets and security groups that reach DynamoDB, SQS, EventBridge and S3."
  type        = object({ subnet_ids = set(string), security_group_ids = set(string) })
}

resource "aws_sns_topic" "alarms" {
  name = "nodewarden-alarms"
}

module "nodewarden" {
  source = "../.."

  mode             = "quarantine"
  agent_pools      = [var.cluster]
  vpc              = var.vpc
  alarm_topic_arns = [aws_sns_topic.alarms.arn]

  settings = <<-TOML
    max_out_percent = 10
  TOML
}

resource "aws_iam_role_policy_attachment" "agent" {
  role       = var.head_node_role
  policy_arn = module.nodewarden.agent_policy_arns[var.cluster]
}

output "settings" {
  description = "Save it as nodewarden.toml, here and on the head node."
  value       = module.nodewarden.settings
}
