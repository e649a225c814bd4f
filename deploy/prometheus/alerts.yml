# Test with: promtool test rules alerts_test.yml
groups:
  - name: wattgate
    rules:
      - alert: WattgateDown
        expr: up{job="wattgate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "wattgate does not answer on {{ $labels.instance }}"
          runbook: docs/runbook.md#wattgate-does-not-answer

      # In shadow mode nothing is held back, so a broken budget is expected there.
      - alert: WattgateBudgetNotHeld
        expr: wattgate_budget_holding == 0 and ignoring (budget) wattgate_shadow == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not holding the budget that began as {{ $labels.budget }}"
          runbook: docs/runbook.md#states

      - alert: WattgateBudgetUnattainable
        expr: wattgate_state{state="unattainable"} == 1 and ignoring (state) wattgate_shadow == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Even the lowest setting on {{ $labels.instance }} draws more than a budget"
          runbook: docs/runbook.md#states

      - alert: WattgateNoReadings
        expr: wattgate_state{state="stale"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no fresh power readings, and runs at its last safe setting"
          runbook: docs/runbook.md#sensors

      - alert: WattgateControlAtRisk
        expr: wattgate_alarm{name=~"resume_failed|controller_failed|loop_stalled|pacing_refused|grid_command_failed"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has the alarm {{ $labels.name }}"
          runbook: docs/runbook.md#alarms

      # Every alarm that no rule above covers, those of later versions too.
      - alert: WattgateAlarm
        expr: wattgate_alarm{name!~"resume_failed|controller_failed|loop_stalled|pacing_refused|grid_command_failed|not_holding|unattainable|stale"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has the alarm {{ $labels.name }}"
          runbook: docs/runbook.md#alarms

      # Each may be too brief for WattgateNoReadings.
      - alert: WattgateKeepsFallingBack
        expr: increase(wattgate_fallbacks_total[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps falling back to its last safe setting"
          runbook: docs/runbook.md#sensors

      - alert: WattgateUpstreamErrors
        expr: rate(wattgate_upstream_errors_total[5m]) > 0.05 * rate(wattgate_requests_total[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the requests through {{ $labels.instance }} fail at the engine"
          runbook: docs/runbook.md#requests-fail

      - alert: WattgateQueueFull
        expr: rate(wattgate_refused_requests_total{reason="queue_full"}[5m]) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests, because its queue is full"
          runbook: docs/runbook.md#requests-fail

      - alert: WattgateChangesRefused
        expr: increase(wattgate_refused_changes_total[10m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "Someone keeps trying to change {{ $labels.instance }} without its token, or from another page"
          runbook: docs/runbook.md#changes-are-refused

      - alert: WattgateLeftInShadow
        expr: wattgate_shadow == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has held nothing back for an hour"
          runbook: docs/runbook.md#backing-out

      - alert: WattgateLeftPinned
        expr: wattgate_pinned == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has been pinned to its safe limit for an hour, which costs tokens"
          runbook: docs/runbook.md#backing-out
