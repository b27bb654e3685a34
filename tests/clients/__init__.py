"""Real client libraries and frameworks, run against a Warren cluster and against RabbitMQ."""
