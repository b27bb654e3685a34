"""Other projects' integration suites, run against RabbitMQ and against Warren."""
