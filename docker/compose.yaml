# docker compose -f docker/compose.yaml up --build
# For one machine: nothing here asks for a password, so every port is published on loopback only.
name: crewtrace

x-crewtrace: &crewtrace
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sidecar:
    <<: *crewtrace
    command:
      - crewtrace
      - serve
      - --host=0.0.0.0
      - --no-auth
      - --rules=/etc/crewtrace/rules/underwriting.yaml
      - --rules=/etc/crewtrace/rules/health.yaml
      - --window=10m
      - --forward=http://jaeger:4318
      - --max-size=1GB
    volumes:
      - traces:/data
      - ../rules:/etc/crewtrace/rules:ro # a folder, so that an editor's new file is seen
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    restart: unless-stopped

  demo-crew:
    <<: *crewtrace
    command: [python, /opt/demo/demo_crew.py]
    environment:
      OTEL_SERVICE_NAME: underwriting
      OTEL_EXPORTER_OTLP_ENDPOINT: http://sidecar:4318
      # Without content, rules on arguments and output are undecided.
      OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT: SPAN_ONLY
      CREWAI_DISABLE_TELEMETRY: "true"
      CREWAI_DISABLE_VERSION_CHECK: "true"
      CREWAI_TRACING_ENABLED: "false"
      CREWAI_TESTING: "true" # or else a first run asks whether to upload its trace
    healthcheck:
      disable: true
    depends_on:
      sidecar:
        condition: service_healthy

  jaeger:
    image: jaegertracing/jaeger:2.19.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:13.0.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a Viewer cannot open a trace in Explore
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      # A web page that points its own name at loopback must not read traces through Grafana.
      GF_SERVER_DOMAIN: localhost
      GF_SERVER_ENFORCE_DOMAIN: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/crewtrace.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000

  # docker compose -f docker/compose.yaml up --build fleet-sidecar
  clickhouse:
    profiles: [clickhouse]
    image: clickhouse/clickhouse-server:26.11
    environment:
      CLICKHOUSE_USER: crewtrace
      CLICKHOUSE_PASSWORD: &password ${CREWTRACE_CLICKHOUSE_PASSWORD:-crewtrace}
    volumes:
      - clickhouse:/var/lib/clickhouse
    ports:
      - 127.0.0.1:8123:8123

  fleet-sidecar:
    <<: *crewtrace
    profiles: [clickhouse]
    command:
      - crewtrace
      - serve
      - --host=0.0.0.0
      - --no-auth
      - --rules=/etc/crewtrace/rules/underwriting.yaml
      - --older-than=30d
    environment:
      CREWTRACE_STORE: clickhouse://crewtrace@clickhouse:8123/crewtrace
      CREWTRACE_CLICKHOUSE_PASSWORD: *password
      CREWTRACE_SPOOL_DIR: /data
    volumes:
      - spool:/data
      - ../rules:/etc/crewtrace/rules:ro
    ports:
      - 127.0.0.1:14317:4317
      - 127.0.0.1:14318:4318
    depends_on: [clickhouse]
    restart: unless-stopped

volumes:
  traces:
  clickhouse:
  spool:
