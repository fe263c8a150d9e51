"""The AWS Lambda functions. Each takes whatever the rules of infra/aws send it."""
