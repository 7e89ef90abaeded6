apiVersion: 1
providers:
  - name: Quorumex
    type: file
    options: { path: /etc/grafana/dashboards }
