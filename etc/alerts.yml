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
      - alert: RoostFlavorNearlyOut
        expr: max by (flavor, zone) (roost_flavor_room) < 3 and max by (flavor, zone) (max_over_time(roost_flavor_room[7d])) >= 3
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Only {{ $value }} more of {{ $labels.flavor }} fit in the zone '{{ $labels.zone }}'."}
      - alert: RoostQueueWaitsLong
        expr: max(roost_longest_wait_seconds{waits_for="room"}) > 86400
        labels: {severity: warning}
        annotations: {summary: "A request has waited for room for over a day. roost queue list says for what."}
      - alert: RoostEvictionsStuck
        expr: sum(increase(roost_evictions_total{change="abandoned"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "A preemptible instance was not evicted in time. Run roost audit."}
      - alert: RoostRecoveryStuck
        expr: max by (state) (roost_recoveries{state=~"fence-failed|stranded"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The recovery of {{ $value }} nodes is {{ $labels.state }}. roost recovery list says why."}
