# Prometheus rules for a scrape job named "trunkline". See docs/deploy.md.
groups:
  - name: trunkline
    rules:
      - alert: TrunklineDown
        expr: up{job="trunkline"} == 0 or absent(up{job="trunkline"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway cannot be scraped. Check its process, and the key that Prometheus uses.

      - alert: TrunklineServerFailing
        expr: sum by (instance, server) (trunkline_server_state{state=~"failing|backoff"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} is failing. The console and the log give the cause."

      - alert: TrunklineCallsFailing
        expr: >-
          sum by (server) (rate(trunkline_calls_total{outcome="failed"}[5m]))
          / sum by (server) (rate(trunkline_calls_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the calls to {{ $labels.server }} find it down or too slow."

      - alert: TrunklineCallsLimited
        expr: sum(rate(trunkline_calls_total{outcome="limited"}[5m])) / sum(rate(trunkline_calls_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of calls reach a rate or a limit. The audit trail says whose.

      - alert: TrunklineServerRestarting
        expr: sum by (server) (increase(trunkline_restarts_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} keeps crashing. The log has its last output."

      - alert: TrunklineBusy
        expr: rate(process_cpu_seconds_total{job="trunkline"}[5m]) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A gateway uses most of its one core. Add a replica.

      - alert: TrunklineShortOfDescriptors
        expr: process_open_fds{job="trunkline"} / process_max_fds{job="trunkline"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A gateway is running out of file descriptors. Raise its limit, or set `idle` on its servers.
