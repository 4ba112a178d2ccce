groups:
  - name: crews
    rules:
      - alert: CrewtraceRuleFailed
        expr: sum by (rule) (increase(crewtrace_rule_verdicts_total{verdict="fail", severity="error"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A run broke the rule '{{ $labels.rule }}'.

      # A rule that cannot be decided protects nothing.
      - alert: CrewtraceRuleUndecided
        expr: |
          sum by (rule) (increase(crewtrace_rule_verdicts_total{verdict="undecided", severity="error"}[10m]))
            / sum by (rule) (increase(crewtrace_rule_verdicts_total[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most runs lack the data to decide the rule '{{ $labels.rule }}'.

      - alert: CrewtraceToolErrors
        expr: |
          sum by (tool) (increase(crewtrace_tool_calls_total{outcome="error"}[10m]))
            / sum by (tool) (increase(crewtrace_tool_calls_total[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to {{ $labels.tool }} fail.

      - alert: CrewtraceRunStalled
        expr: sum(increase(crewtrace_stalled_runs_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A run fell silent without ending.

  - name: sidecar
    rules:
      - alert: CrewtraceSidecarDown
        expr: up{job="crewtrace"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The sidecar does not answer, so runs are not being checked.

      - alert: CrewtraceSidecarBehind
        expr: crewtrace_sidecar_spool_lag_seconds > 60 or crewtrace_sidecar_store_readable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Spans wait to be stored. The sidecar's log says why.

      - alert: CrewtraceSpansDropped
        expr: |
          increase(crewtrace_sidecar_rejected_spans_total[10m]) > 0
            or increase(crewtrace_sidecar_forward_dropped_spans_total[10m]) > 0
            or increase(crewtrace_sidecar_refused_requests_total{reason=~"undecodable|too_large|unsupported_type"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Spans were dropped ({{ $labels.reason }}).

      - alert: CrewtraceRulesInvalid
        expr: increase(crewtrace_sidecar_rule_reload_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The rules were changed but are invalid, so the old ones still apply.
