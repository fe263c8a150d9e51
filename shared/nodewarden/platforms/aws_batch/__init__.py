"""AWS Batch, and the ECS clusters that it runs on."""
