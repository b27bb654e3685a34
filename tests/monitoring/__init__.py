"""The dashboards, the alerts, and Prometheus on the compose cluster."""
