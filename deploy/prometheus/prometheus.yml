# Scrapes wattgate and loads its alert rules. /metrics needs no token.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rule WattgateDown expects this name.
  - job_name: wattgate
    static_configs:
      - targets: ["127.0.0.1:8101"]
