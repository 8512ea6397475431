# For the observe profile of docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tensord
    static_configs:
      - targets: ["tensord:8002"] # --metrics-addr, which needs no key and is not published
