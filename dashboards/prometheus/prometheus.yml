# Scrapes the nodes of docker-compose.yml. docs/dashboards.md says how to adapt it.
global:
  # Grafana's data source repeats this as `timeInterval`.
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each cluster. The alerts expect its name to start with `warren`.
  - job_name: warren
    # Without a login, nodes leave out the series that name queues.
    basic_auth:
      username: prometheus
      password_file: /var/lib/warren-prometheus/password
    static_configs:
      - targets: [node-1:15672, node-2:15672, node-3:15672]
    relabel_configs:
      # Names each node as Warren does. Remove this if nodes share a host.
      - source_labels: [__address__]
        regex: (.+):\d+
        target_label: instance
