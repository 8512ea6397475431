# Prometheus rules for tensord. Name this file under rule_files.
# Test them with: promtool test rules deploy/alerts_test.yml
groups:
  - name: tensord
    rules:
      - alert: TensordDeviceFailed
        expr: tensord_device_health{health=~"unhealthy|lost"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is {{ $labels.health }}"
          description: It gets no new work. GET /v1/devices has the reason; once it is repaired, clear it.

      - alert: TensordDeviceDegraded
        expr: tensord_device_health{health="degraded"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is degraded"
          description: It still works. GET /v1/devices has the reason.

      # A code's series begins at 1, where increase() sees no change.
      - alert: TensordXid
        expr: |
          increase(tensord_xid_total[10m]) > 0
          or (tensord_xid_total unless last_over_time(tensord_xid_total[1h] offset 10m))
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} reported Xid {{ $labels.xid }}"
          description: GET /v1/events?types=xid has its likely cause and what to do.

      # The other reasons are a choice, or a host that never had a GPU.
      - alert: TensordFallingBack
        expr: rate(tensord_fallbacks_total{reason=~"device_failed|out_of_memory|missing_library"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps work off its GPU: {{ $labels.reason }}"
          description: Those requests run on the CPU, or are refused if they are strict.

      - alert: TensordGPUHot
        expr: tensord_device_temperature_celsius > 85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is at {{ $value }} °C"
          description: Check its cooling before it slows down.

      - alert: TensordMemoryNearLimit
        expr: tensord_device_memory_held_bytes / tensord_device_memory_limit_bytes > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} holds {{ $value | humanizePercentage }} of its memory limit"
          description: Nothing is evicted, so writes will soon get 507. Delete tensors or raise --memory-limit.
