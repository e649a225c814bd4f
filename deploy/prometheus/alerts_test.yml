rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: only a wattgate that stays away is down
    interval: 1m
    input_series:
      - series: up{job="wattgate", instance="a"}
        values: 1 0 0 0
      - series: up{job="other", instance="b"}
        values: 0 0 0 0
    alert_rule_test:
      - alertname: WattgateDown
        eval_time: 1m
        exp_alerts: []
      - alertname: WattgateDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: wattgate }
            exp_annotations:
              summary: wattgate does not answer on a
              runbook: docs/runbook.md#wattgate-does-not-answer

  - name: a broken budget counts only while enforcing
    interval: 1m
    input_series:
      - series: wattgate_budget_holding{instance="a", budget="900W@30s"}
        values: 1 0x5
      - series: wattgate_budget_holding{instance="a", budget="1200W@1s"}
        values: 1x6
      - series: wattgate_state{instance="a", state="unattainable"}
        values: 0 1x5
      - series: wattgate_shadow{instance="a"}
        values: 0x6
      - series: wattgate_budget_holding{instance="b", budget="900W@30s"}
        values: 0x6
      - series: wattgate_state{instance="b", state="unattainable"}
        values: 1x6
      - series: wattgate_shadow{instance="b"}
        values: 1x6
    alert_rule_test:
      - alertname: WattgateBudgetNotHeld
        eval_time: 2m
        exp_alerts: []
      - alertname: WattgateBudgetNotHeld
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, budget: 900W@30s }
            exp_annotations:
              summary: a is not holding the budget that began as 900W@30s
              runbook: docs/runbook.md#states
      - alertname: WattgateBudgetUnattainable
        eval_time: 1m
        exp_alerts: []
      - alertname: WattgateBudgetUnattainable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, state: unattainable }
            exp_annotations:
              summary: Even the lowest setting on a draws more than a budget
              runbook: docs/runbook.md#states

  - name: lost readings alert when they last or keep coming back
    interval: 1m
    input_series:
      - series: wattgate_state{instance="a", state="stale"}
        values: 0 1 0 1 1 1
      - series: wattgate_fallbacks_total{instance="a"}
        values: 0x40 1+1x10
    alert_rule_test:
      - alertname: WattgateNoReadings
        eval_time: 2m
        exp_alerts: []
      - alertname: WattgateNoReadings
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, state: stale }
            exp_annotations:
              summary: a has no fresh power readings, and runs at its last safe setting
              runbook: docs/runbook.md#sensors
      - alertname: WattgateKeepsFallingBack
        eval_time: 42m
        exp_alerts: []
      - alertname: WattgateKeepsFallingBack
        eval_time: 46m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a keeps falling back to its last safe setting
              runbook: docs/runbook.md#sensors

  - name: each alarm reaches one rule
    interval: 1m
    input_series:
      - series: wattgate_alarm{instance="a", name="resume_failed"}
        values: 1x10
      - series: wattgate_alarm{instance="a", name="record_failed"}
        values: 1x10
      - series: wattgate_alarm{instance="a", name="stale"}
        values: 1x10
    alert_rule_test:
      - alertname: WattgateControlAtRisk
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, name: resume_failed }
            exp_annotations:
              summary: a has the alarm resume_failed
              runbook: docs/runbook.md#alarms
      - alertname: WattgateAlarm
        eval_time: 4m
        exp_alerts: []
      - alertname: WattgateAlarm
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, name: record_failed }
            exp_annotations:
              summary: a has the alarm record_failed
              runbook: docs/runbook.md#alarms

  - name: many failed requests alert, and few or none do not
    interval: 1m
    input_series:
      - series: wattgate_requests_total{instance="a"}
        values: 0+100x15
      - series: wattgate_upstream_errors_total{instance="a"}
        values: 0+10x15
      - series: wattgate_requests_total{instance="b"}
        values: 0+100x15
      - series: wattgate_upstream_errors_total{instance="b"}
        values: 0+1x15
      - series: wattgate_requests_total{instance="idle"}
        values: 0x15
      - series: wattgate_upstream_errors_total{instance="idle"}
        values: 0x15
    alert_rule_test:
      - alertname: WattgateUpstreamErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Over 5% of the requests through a fail at the engine
              runbook: docs/runbook.md#requests-fail

  - name: refusals alert only for a full queue, or for repeated changes
    interval: 1m
    input_series:
      - series: wattgate_refused_requests_total{instance="a", reason="queue_full"}
        values: 0+1x10
      - series: wattgate_refused_requests_total{instance="b", reason="forbidden"}
        values: 0+1x10
      - series: wattgate_refused_changes_total{instance="a"}
        values: 0+2x10
      - series: wattgate_refused_changes_total{instance="b"}
        values: 0 1x9
    alert_rule_test:
      - alertname: WattgateQueueFull
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, reason: queue_full }
            exp_annotations:
              summary: a refuses requests, because its queue is full
              runbook: docs/runbook.md#requests-fail
      - alertname: WattgateChangesRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Someone keeps trying to change a without its token, or from another page
              runbook: docs/runbook.md#changes-are-refused

  - name: shadow mode and a pin are mentioned after an hour
    interval: 1m
    input_series:
      - series: wattgate_shadow{instance="a"}
        values: 1x70
      - series: wattgate_pinned{instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: WattgateLeftInShadow
        eval_time: 50m
        exp_alerts: []
      - alertname: WattgateLeftInShadow
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: a has held nothing back for an hour
              runbook: docs/runbook.md#backing-out
      - alertname: WattgateLeftPinned
        eval_time: 50m
        exp_alerts: []
      - alertname: WattgateLeftPinned
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: a has been pinned to its safe limit for an hour, which costs tokens
              runbook: docs/runbook.md#backing-out
