apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensord-router
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: router }
  template:
    metadata:
      labels: { app.kubernetes.io/component: router }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        runAsUser: 99 # the image's haproxy
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: haproxy
          image: haproxy:3.2
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            # In full, since HAProxy does not use the search domains.
            - { name: REPLICAS, value: "tensord-replicas.$(NAMESPACE).svc.cluster.local:8000" }
            - { name: LISTEN, value: "0.0.0.0:8000" }
            - { name: GRPC_REPLICAS, value: "tensord-replicas.$(NAMESPACE).svc.cluster.local:8001" }
            - { name: GRPC_LISTEN, value: "0.0.0.0:8001" }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          livenessProbe:
            tcpSocket: { port: http }
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 2
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # until the service has stopped sending connections
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
      volumes:
        - name: config
          configMap: { name: tensord-router }
---
apiVersion: v1
kind: Service
metadata:
  name: tensord
spec:
  selector: { app.kubernetes.io/component: router }
  sessionAffinity: ClientIP # each router has its own table of sessions
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
