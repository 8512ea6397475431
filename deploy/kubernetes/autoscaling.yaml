# The metric comes from prometheus-adapter, by the rule in deploy/prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensord
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: tensord }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: tensord_queue_seconds }
        target: { type: AverageValue, averageValue: 20m } # a mean wait of 20 ms
  behavior:
    scaleUp:
      # Queue time rises far faster than load, so it says when to add a replica but not how many.
      policies:
        - { type: Pods, value: 1, periodSeconds: 60 }
    scaleDown:
      stabilizationWindowSeconds: 900 # a replica takes its sessions with it
      policies:
        - { type: Pods, value: 1, periodSeconds: 300 }
