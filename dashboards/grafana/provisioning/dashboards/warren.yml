apiVersion: 1

providers:
  - name: Warren
    folder: Warren
    type: file
    options:
      path: /etc/grafana/dashboards
