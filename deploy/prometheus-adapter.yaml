# Values for prometheus-adapter's Helm chart: the mean time that a request waited, for the autoscaler.
# Prometheus must label the replicas' series with namespace and pod.
rules:
  custom:
    - seriesQuery: tensord_queue_duration_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { matches: ".*", as: tensord_queue_seconds }
      # The floor makes an idle replica 0, where the quotient would be NaN.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(tensord_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(tensord_queue_duration_seconds_count{<<.LabelMatchers>>}[1m])), 1)
