"""The source of Grafana's dashboards. `python3 -m dashboards.generator` writes their JSON."""
