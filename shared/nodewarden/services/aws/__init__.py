"""A deployment on AWS: EventBridge, SQS and S3."""
