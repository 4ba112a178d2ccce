# A crew with crewtrace as its sidecar (Kubernetes 1.29 or later). Put in your two images, and first:
#   kubectl create secret generic crewtrace --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create configmap crewtrace-rules --from-file=rules/underwriting.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: underwriting
spec:
  selector:
    matchLabels: {app: underwriting}
  template:
    metadata:
      labels: {app: underwriting}
    spec:
      securityContext:
        fsGroup: 10001
      initContainers:
        - name: crewtrace
          image: registry.example/crewtrace:0.1.0
          restartPolicy: Always # starts before the crew, and stops after it
          command: [crewtrace, serve]
          args: [--host=0.0.0.0, --rules=/etc/crewtrace/rules/underwriting.yaml, --max-size=1GB]
          env:
            - &token
              name: CREWTRACE_TOKEN
              valueFrom:
                secretKeyRef: {name: crewtrace, key: token}
          ports:
            - {name: crewtrace, containerPort: 4318}
          startupProbe:
            httpGet: {path: /healthz, port: 4318}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 4318}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: traces, mountPath: /data}
            - {name: rules, mountPath: /etc/crewtrace/rules, readOnly: true}
      containers:
        - name: crew
          image: registry.example/your-crew:1.0.0 # which imports crewtrace.auto
          env:
            - *token
            - {name: OTEL_SERVICE_NAME, value: underwriting}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, value: "Authorization=Bearer%20$(CREWTRACE_TOKEN)"}
            # Without content, rules on arguments and output are undecided.
            - {name: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, value: SPAN_ONLY}
      volumes:
        - name: traces
          emptyDir: {} # lost with the pod; use a persistent volume, or --forward
        - name: rules
          configMap: {name: crewtrace-rules}
