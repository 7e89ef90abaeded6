global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: quorumex
    static_configs:
      - targets: [node1:7501, node2:7501, node3:7501, gateway:7498, dashboard:7599, ledger:7598]
