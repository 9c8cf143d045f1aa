# Prometheus alert rules. They expect the jobs to be named roost-scheduler and roost-conductor.
groups:
  - name: roost
    rules:
      - alert: RoostDaemonDown
        expr: up{job=~"roost-(scheduler|conductor)"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer. Run roost doctor."}
      - alert: RoostNodesSilent
        expr: max(roost_nodes{state="down"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes are silent and get no work. roost node list shows which."}
      - alert: RoostSchedulerSheds
        expr: rate(roost_shed_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is overloaded and answers busy."}
      - alert: RoostDecisionsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(roost_decision_seconds_bucket[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One decision in a hundred takes over 100 ms. Look for a slow plug-in."}
      - alert: RoostReservationsLapse
        expr: sum(increase(roost_claim_changes_total{change="lapsed"}[30m])) > 10
        labels: {severity: warning}
        annotations: {summary: "Reservations lapse unclaimed, so callers vanish or orders do not reach agents."}
      - alert: RoostRefusals
        expr: sum by (reason) (increase(roost_refusals_total[30m])) > 20
        labels: {severity: warning}
        annotations: {summary: "Requests are refused for want of {{ $labels.reason }}. roost explain says more."}
      - alert: RoostNearlyFull
        expr: max by (resource_class) (roost_used / (roost_capacity > 0)) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Over 90% of {{ $labels.resource_class }} is given out."}
