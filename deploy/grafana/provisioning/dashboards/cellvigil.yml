apiVersion: 1
providers:
  - name: cellvigil
    type: file
    options:
      path: /etc/grafana/dashboards
