# tensord as a KServe runtime, for an InferenceService that says "runtime: tensord".
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: onnx, version: "1", autoSelect: false }
    - { name: triton, version: "2", autoSelect: false }
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: tensord:latest
      # Without keys: KServe leaves access to its gateway.
      args:
        - serve
        - --addr=0.0.0.0:8080
        - --grpc-addr=0.0.0.0:9000
        - --metrics-addr=0.0.0.0:8002
        - --models=/mnt/models
        - --strict
        - --strict-readiness
        - --read-only
        - --no-auth
        - --shutdown-delay=5s
        - --log-json
      ports:
        - { containerPort: 8080, protocol: TCP }
      resources:
        requests: { cpu: "2", memory: 8Gi }
        limits: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
        timeoutSeconds: 5
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        periodSeconds: 2
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
