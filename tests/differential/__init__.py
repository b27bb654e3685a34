"""Plays seeded sequences of operations against RabbitMQ and Warren, and compares the answers."""
