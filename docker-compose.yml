# The demo: docker compose up. With your own flows: CAPTURE=/path/to/logs docker compose up.
# See docs/operations.md.

# A capture gets volumes of its own, so that it is not scored against the simulated office.
name: rhowatch${CAPTURE:+-capture}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 90s

x-rhowatch: &rhowatch
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}

x-worker: &worker
  <<: *rhowatch
  command: [worker]
  environment:
    RHOWATCH_KAFKA__BROKERS: kafka:9092
    RHOWATCH_KAFKA__HTTP_HOST: 0.0.0.0
    RHOWATCH_KAFKA__HTTP_PORT: "6066"
    RHOWATCH_FEED__ALERTMANAGERS: '["http://alertmanager:9093"]'
    RHOWATCH_FEED__CONSOLE_URL: http://localhost:8470
    RHOWATCH_FEED__MIN_FIRING: "15"
    RHOWATCH_FEED__MAX_AGE: "14400" # so that all of the simulated history pages
  stop_grace_period: 60s
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/readyz')"]

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:29092,CONTROLLER://localhost:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9094
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "3"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "3"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    ports: ["127.0.0.1:29092:29092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      interval: 10s
      timeout: 20s
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]

  worker-1: *worker
  worker-2: *worker

  replay:
    <<: *rhowatch
    # A capture must not be sent twice. There is no health check: it serves nothing, and exits on a fault.
    restart: "no"
    entrypoint: [sh, -c]
    command: ['exec rhowatch replay --topic flows "$${SOURCE:---demo}"']
    environment:
      RHOWATCH_KAFKA__BROKERS: kafka:9092
      SOURCE: ${CAPTURE:+/capture}
    volumes:
      - type: bind
        source: ${CAPTURE:-./deploy} # without a capture, any folder will do: it is not read
        target: /capture
        read_only: true
        bind: {create_host_path: false}
    depends_on:
      worker-1: {condition: service_healthy}
      worker-2: {condition: service_healthy}
      prometheus: {condition: service_healthy}

  console:
    <<: *rhowatch
    command: [console, --bind, 0.0.0.0, --port, "8470", --database, /data/console.sqlite]
    environment:
      RHOWATCH_KAFKA__BROKERS: kafka:9092
      # Made at random on the first start: docker compose exec console cat /data/token
      RHOWATCH_CONSOLE__TOKEN_FILE: /data/token
      RHOWATCH_HISTORY__FOLDER: /data/history  # so that `rhowatch lookup` in this container finds it too
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["console:/data"]
    depends_on:
      worker-1: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz')"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://localhost:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    environment:
      # No account exists. Anyone who reaches the port may view the dashboards, which name no host.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/network.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  console:
  prometheus:
  alertmanager:
