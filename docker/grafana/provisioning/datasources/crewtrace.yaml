apiVersion: 1
datasources:
  - name: Prometheus
    uid: crewtrace-metrics
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 5s
  # The sidecar answers Jaeger's query API itself, with the verdicts on each trace.
  - name: crewtrace
    uid: crewtrace-traces
    type: jaeger
    access: proxy
    url: http://sidecar:4318
    # Not every version of the data source names itself, and the sidecar adapts its answers to it.
    jsonData:
      httpHeaderName1: User-Agent
    secureJsonData:
      httpHeaderValue1: Grafana
