# The base: read-only replicas on one GPU each, behind HAProxy. It needs a secret named
# tensord-keys and a volume claim named tensord-files; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: { app.kubernetes.io/name: tensord }
    includeSelectors: true
resources:
  - kubernetes/replicas.yaml
  - kubernetes/autoscaling.yaml
  - kubernetes/router.yaml
configMapGenerator:
  - name: tensord-router
    files: [haproxy.cfg]
