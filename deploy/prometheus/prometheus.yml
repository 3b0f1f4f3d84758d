global:
  # Short, so that the demo's dashboards fill at once. The rules also work at 15 s to 1 min.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: rhowatch
    static_configs:
      - targets: ["worker-1:6066", "worker-2:6066"]
