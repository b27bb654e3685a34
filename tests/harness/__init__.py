"""Starts real broker processes and talks to them. Shared by all the Python tests."""
