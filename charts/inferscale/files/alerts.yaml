groups:
  - name: inferscale
    rules:
      - alert: InferscaleNoLeader
        expr: max by (job) (inferscale_leader) == 0 or absent(inferscale_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No inferscale process is deciding, so replicas stay as they are.
      # The short window ends an alert soon after its cause. The cap lets a loose objective fire too, and the last
      # line keeps a few late requests of a quiet model from waking anyone.
      - alert: InferscaleErrorBudgetFastBurn
        expr: |
          sum by (namespace, name) (rate(inferscale_autoscaler_late_requests_total[1h]))
            / sum by (namespace, name) (rate(inferscale_autoscaler_requests_total[1h]))
            > clamp_max(14.4 * (1 - max by (namespace, name) (inferscale_autoscaler_objective_share)), 0.5)
          and
          sum by (namespace, name) (rate(inferscale_autoscaler_late_requests_total[5m]))
            / sum by (namespace, name) (rate(inferscale_autoscaler_requests_total[5m]))
            > clamp_max(14.4 * (1 - max by (namespace, name) (inferscale_autoscaler_objective_share)), 0.5)
          and
          sum by (namespace, name) (increase(inferscale_autoscaler_late_requests_total[1h])) >= 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} spends its error budget over 14 times as fast as it may; run inferscale explain."
      - alert: InferscaleErrorBudgetBurn
        expr: |
          sum by (namespace, name) (rate(inferscale_autoscaler_late_requests_total[6h]))
            / sum by (namespace, name) (rate(inferscale_autoscaler_requests_total[6h]))
            > clamp_max(6 * (1 - max by (namespace, name) (inferscale_autoscaler_objective_share)), 0.5)
          and
          sum by (namespace, name) (rate(inferscale_autoscaler_late_requests_total[30m]))
            / sum by (namespace, name) (rate(inferscale_autoscaler_requests_total[30m]))
            > clamp_max(6 * (1 - max by (namespace, name) (inferscale_autoscaler_objective_share)), 0.5)
          and
          sum by (namespace, name) (increase(inferscale_autoscaler_late_requests_total[6h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has spent its error budget 6 times as fast as it may for hours."
      - alert: InferscaleBlind
        expr: max by (namespace, name, metric) (inferscale_autoscaler_blind) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has no value for {{ $labels.metric }}."
      - alert: InferscaleCannotScale
        expr: min by (namespace, name, reason) (inferscale_autoscaler_condition{condition=~"ValidSpec|AbleToScale"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} cannot scale: {{ $labels.reason }}."
      - alert: InferscaleAtMaxReplicas
        expr: max by (namespace, name) (inferscale_autoscaler_condition{condition="ScalingLimited", reason="TooManyReplicas"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} needs more than maxReplicas."
      - alert: InferscaleNoCapacity
        expr: min by (namespace, name, reason) (inferscale_autoscaler_condition{condition="CapacityAvailable"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} cannot get the pods that it ordered: {{ $labels.reason }}."
      - alert: InferscalePaused
        expr: min by (namespace, name) (inferscale_autoscaler_condition{condition="ScalingActive", reason="Paused"}) == 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has been paused or pinned for 12 hours."
      - alert: InferscaleFallingBehind
        expr: sum by (job) (rate(inferscale_rounds_missed_total[5m])) / sum by (job) (rate(inferscale_rounds_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of rounds are missed; give inferscale more CPU or a longer interval.
