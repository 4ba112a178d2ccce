# For `promtool test rules`. Each series has a value a minute.
rule_files: [../../docker/prometheus/alerts.yml]
tests:
  - name: a healthy crew raises nothing, whatever failed long ago or only warns
    interval: 1m
    input_series:
      - {series: 'crewtrace_rule_verdicts_total{rule="a", severity="error", verdict="pass"}', values: 0+9x20}
      - {series: 'crewtrace_rule_verdicts_total{rule="a", severity="error", verdict="fail"}', values: 5x20}
      - {series: 'crewtrace_rule_verdicts_total{rule="a", severity="error", verdict="undecided"}', values: 0+1x20}
      - {series: 'crewtrace_rule_verdicts_total{rule="b", severity="warn", verdict="fail"}', values: 0+1x20}
      - {series: 'crewtrace_tool_calls_total{tool="t", outcome="ok"}', values: 0+20x20}
      - {series: 'crewtrace_tool_calls_total{tool="t", outcome="error"}', values: 0+1x20}
      - {series: 'crewtrace_sidecar_refused_requests_total{reason="overloaded"}', values: 0+1x20}
      - {series: crewtrace_sidecar_spool_lag_seconds, values: 1x20}
      - {series: crewtrace_sidecar_store_readable, values: 1x20}
      - {series: 'up{job="crewtrace"}', values: 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: one failure is enough, and the alert ends
    interval: 1m
    input_series:
      - {series: 'crewtrace_rule_verdicts_total{rule="a", severity="error", verdict="fail"}', values: 0 1x20}
    alert_rule_test:
      - alertname: CrewtraceRuleFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {rule: a, severity: critical}
            exp_annotations: {summary: A run broke the rule 'a'.}
      - {alertname: CrewtraceRuleFailed, eval_time: 15m, exp_alerts: []}

  - name: every other alert can fire
    interval: 1m
    input_series:
      - {series: 'crewtrace_rule_verdicts_total{rule="a", severity="error", verdict="undecided"}', values: 0+1x10}
      - {series: 'crewtrace_tool_calls_total{tool="t", outcome="ok"}', values: 0+4x10}
      - {series: 'crewtrace_tool_calls_total{tool="t", outcome="error"}', values: 0+1x10}
      - {series: 'crewtrace_stalled_runs_total{crew="c"}', values: 0 1x9}
      - {series: 'crewtrace_sidecar_forward_dropped_spans_total{reason="refused"}', values: 0 7x9}
      - {series: crewtrace_sidecar_rule_reload_failures_total, values: 0 1x9}
      - {series: crewtrace_sidecar_spool_lag_seconds, values: 0+60x10}
      - {series: 'up{job="crewtrace"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="CrewtraceRuleUndecided"}', value: 1}
          - {labels: '{alertname="CrewtraceToolErrors"}', value: 1}
          - {labels: '{alertname="CrewtraceRunStalled"}', value: 1}
          - {labels: '{alertname="CrewtraceSidecarDown"}', value: 1}
          - {labels: '{alertname="CrewtraceSidecarBehind"}', value: 1}
          - {labels: '{alertname="CrewtraceSpansDropped"}', value: 1}
          - {labels: '{alertname="CrewtraceRulesInvalid"}', value: 1}
