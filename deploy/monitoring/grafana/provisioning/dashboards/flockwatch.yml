apiVersion: 1
providers:
  - name: flockwatch
    folder: Flockwatch
    type: file
    options: {path: /etc/grafana/dashboards}
