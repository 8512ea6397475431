rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a failed device alerts at once, until it is cleared
    interval: 1m
    input_series:
      - {series: 'tensord_device_health{instance="a",device="cuda:0",health="healthy"}', values: 1 0 0 1}
      - {series: 'tensord_device_health{instance="a",device="cuda:0",health="unhealthy"}', values: 0 1 0 0}
      - {series: 'tensord_device_health{instance="a",device="cuda:0",health="lost"}', values: 0 0 1 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: TensordDeviceFailed}
      - eval_time: 1m
        alertname: TensordDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "cuda:0", health: unhealthy}
            exp_annotations:
              summary: cuda:0 on a is unhealthy
              description: &failed It gets no new work. GET /v1/devices has the reason; once it is repaired, clear it.
      - eval_time: 2m
        alertname: TensordDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "cuda:0", health: lost}
            exp_annotations: {summary: "cuda:0 on a is lost", description: *failed}
      - {eval_time: 3m, alertname: TensordDeviceFailed}

  - name: the first Xid of a code alerts, so does a repeat, and both pass
    interval: 1m
    input_series:
      - {series: 'tensord_xid_total{instance="a",device="cuda:0",xid="48",severity="critical"}', values: _x5 1+0x24 2+0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensordXid}
      - eval_time: 5m
        alertname: TensordXid
        exp_alerts: &xid
          - exp_labels: {severity: critical, instance: a, device: "cuda:0", xid: "48"}
            exp_annotations:
              summary: cuda:0 on a reported Xid 48
              description: GET /v1/events?types=xid has its likely cause and what to do.
      - {eval_time: 20m, alertname: TensordXid}
      - {eval_time: 31m, alertname: TensordXid, exp_alerts: *xid}
      - {eval_time: 45m, alertname: TensordXid}

  - name: warnings need their condition to last
    interval: 1m
    input_series:
      - {series: 'tensord_device_health{instance="a",device="cuda:0",health="degraded"}', values: 1+0x20}
      - {series: 'tensord_fallbacks_total{instance="a",reason="device_failed"}', values: 0+5x20}
      - {series: 'tensord_fallbacks_total{instance="a",reason="cpu_faster"}', values: 0+500x20}
      - {series: 'tensord_fallbacks_total{instance="a",reason="out_of_memory"}', values: 0 1+0x19}
      - {series: 'tensord_device_temperature_celsius{instance="a",device="cuda:0"}', values: 90+0x20}
      - {series: 'tensord_device_temperature_celsius{instance="a",device="cuda:1"}', values: 80+0x20}
      - {series: 'tensord_device_memory_held_bytes{instance="a",device="cuda:0"}', values: 95+0x20}
      - {series: 'tensord_device_memory_limit_bytes{instance="a",device="cuda:0"}', values: 100+0x20}
      - {series: 'tensord_device_memory_held_bytes{instance="a",device="cpu"}', values: 95+0x20}
      - {series: 'tensord_device_memory_limit_bytes{instance="a",device="cpu"}', values: 200+0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: TensordDeviceDegraded}
      - {eval_time: 4m, alertname: TensordFallingBack}
      - {eval_time: 4m, alertname: TensordGPUHot}
      - {eval_time: 4m, alertname: TensordMemoryNearLimit}
      - eval_time: 15m
        alertname: TensordDeviceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0", health: degraded}
            exp_annotations:
              summary: cuda:0 on a is degraded
              description: It still works. GET /v1/devices has the reason.
      - eval_time: 15m
        alertname: TensordFallingBack
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: device_failed}
            exp_annotations:
              summary: "a keeps work off its GPU: device_failed"
              description: Those requests run on the CPU, or are refused if they are strict.
      - eval_time: 15m
        alertname: TensordGPUHot
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations:
              summary: cuda:0 on a is at 90 °C
              description: Check its cooling before it slows down.
      - eval_time: 15m
        alertname: TensordMemoryNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations:
              summary: cuda:0 on a holds 95% of its memory limit
              description: Nothing is evicted, so writes will soon get 507. Delete tensors or raise --memory-limit.
