apiVersion: 1
providers:
  - name: rhowatch
    type: file
    options:
      path: /etc/grafana/dashboards
