name: cellvigil

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

services:
  # In its container the daemon listens beyond loopback, for which it needs keys. Prometheus gets only the token.
  keys:
    <<: *confined
    build: *build
    restart: "no"
    network_mode: none
    entrypoint: [sh, -ec, "test -e /keys/token || cellvigil keys /keys; cp /keys/token /token/token"]
    volumes: [keys:/keys, token:/token]

  cellvigil:
    <<: *confined
    build: *build
    init: true
    stop_grace_period: 3m
    depends_on:
      keys: {condition: service_completed_successfully}
    command:
      - watch
      - /images
      - --config=/etc/cellvigil.toml
      - --out=/results
      - --keys=/keys
      - --http=0.0.0.0:8750
      - --publish=tcp://0.0.0.0:5556
      - --replay=tcp://0.0.0.0:5557
    environment: [CELLVIGIL_NOTIFY, CELLVIGIL_HEARTBEAT]
    ports: ["127.0.0.1:8750:8750", "127.0.0.1:5556:5556", "127.0.0.1:5557:5557"]
    volumes:
      - ${CELLVIGIL_IMAGES:?Set it to the folder that the microscope saves to}:/images:ro
      - ./cellvigil.toml:/etc/cellvigil.toml:ro
      - keys:/keys:ro
      - results:/results
      - cache:/cache

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    depends_on:
      keys: {condition: service_completed_successfully}
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./prometheus:/etc/prometheus:ro, token:/token:ro, prometheus:/prometheus]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    ports: ["127.0.0.1:9093:9093"]
    volumes: [./alertmanager:/etc/alertmanager:ro, alertmanager:/alertmanager]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Choose a password for the admin of Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cellvigil.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  alertmanager:
  cache:
  grafana:
  keys:
  prometheus:
  results:
  token:
