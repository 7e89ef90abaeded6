# A three-node cluster on one machine, with Prometheus and Grafana. docs/deployment.md explains it.
#
#   docker compose run --rm form    # once
#   docker compose up --detach
name: quorumex

x-process: &process
  image: ${QUORUMEX_IMAGE:-quorumex}
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    QUORUMEX_CONFIG: /etc/quorumex/cluster.toml
    QUORUMEX_ALLOW_PLAINTEXT: "true" # Its ports are published on loopback only.
  volumes:
    - &config ./ops/deploy/compose/cluster.toml:/etc/quorumex/cluster.toml:ro
    - &keys keys:/keys:ro

x-node: &node
  <<: *process
  healthcheck: &ready
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7501/readyz')"]
    interval: 5s
    start_period: 30s

services:
  # Never part of `up`: a node that has lost its volume must not be founded again.
  form:
    <<: *process
    profiles: [form]
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        for n in 1 2 3; do
          test ! -e /data/node-$$n/identity.json || { echo "it has been formed already" >&2; exit 1; }
        done
        quorumex keys --config $$QUORUMEX_CONFIG
        for n in 1 2 3; do quorumex init --id $$n --new-cluster; done
    volumes: [*config, "keys:/keys", "node1:/data/node-1", "node2:/data/node-2", "node3:/data/node-3"]

  node1:
    <<: *node
    command: node --id 1
    volumes: [*config, *keys, "node1:/data/node-1"]
  node2:
    <<: *node
    command: node --id 2
    volumes: [*config, *keys, "node2:/data/node-2"]
  node3:
    <<: *node
    command: node --id 3
    volumes: [*config, *keys, "node3:/data/node-3"]

  gateway:
    <<: *process
    command: gateway
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7500:7500"]
    volumes: [*config, *keys, "ledger:/data"]
    healthcheck:
      <<: *ready
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7498/readyz')"]

  dashboard:
    <<: *process
    command: dashboard
    ports: ["127.0.0.1:7499:7499"]

  ledger:
    <<: *process
    command: ledger
    volumes: [*config, *keys, "ledger:/data"]

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./ops/deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/quorumex.json
    volumes:
      - ./ops/deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/quorumex.yml:ro
      - ./ops/deploy/compose/grafana-provider.yml:/etc/grafana/provisioning/dashboards/quorumex.yml:ro
      - ./ops/deploy/grafana-dashboard.json:/etc/grafana/dashboards/quorumex.json:ro

volumes: { keys: {}, node1: {}, node2: {}, node3: {}, ledger: {}, prometheus: {} }
