apiVersion: 1
providers:
  - name: crewtrace
    type: file
    options:
      path: /etc/grafana/dashboards
