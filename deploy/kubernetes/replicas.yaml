apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensord
spec:
  # The autoscaler sets the count. A rollout takes a replica away first, since a spare GPU is rare.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  minReadySeconds: 15 # for the routers to find a new replica before the next one goes
  selector:
    matchLabels: { app.kubernetes.io/component: replica }
  template:
    metadata:
      labels: { app.kubernetes.io/component: replica }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      enableServiceLinks: false # their TENSORD_* variables could be taken for flags
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 80 # above --shutdown-delay and --shutdown-timeout together
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: tensord
          image: tensord:latest
          args:
            - serve
            - --strict
            - --strict-readiness
            - --read-only
            - --models=/files/models
            - --tensors=/files/tensors
            - --api-keys=/secret/keys
            - --grpc-addr=0.0.0.0:8001
            - --metrics-addr=0.0.0.0:8002
            - --shutdown-delay=5s
            - --log-json
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { nvidia.com/gpu: 1, memory: 8Gi }
          # Liveness answers from the start, so a long first load needs no startup probe.
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /files, readOnly: true }
            - { name: keys, mountPath: /secret, readOnly: true }
            - { name: kernels, mountPath: /cache }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: files
          persistentVolumeClaim: { claimName: tensord-files, readOnly: true }
        - name: keys
          secret: { secretName: tensord-keys }
        - { name: kernels, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
---
# Gives the routers the address of each replica that is ready.
apiVersion: v1
kind: Service
metadata:
  name: tensord-replicas
spec:
  clusterIP: None
  selector: { app.kubernetes.io/component: replica }
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensord
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: replica }
