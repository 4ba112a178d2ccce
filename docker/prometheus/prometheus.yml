global:
  scrape_interval: 1s # for a demo that answers at once; 15s suits production
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: crewtrace
    static_configs:
      - targets: ["sidecar:4318"]
