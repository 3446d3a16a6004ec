# Prometheus alert rules. For another operator, replace the prefix fleet_operator and the name fleet-operator.
groups:
  - name: fleet-operator
    rules:
      - alert: ReconcilesFailing
        expr: |
          sum by (controller) (rate(fleet_operator_reconciliations_total{outcome="failed"}[10m]))
            / sum by (controller) (rate(fleet_operator_reconciliations_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most passes of {{ $labels.controller }} fail.
      - alert: ReconcileStuck
        expr: max by (controller) (workqueue_longest_running_processor_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A pass of {{ $labels.controller }} has run for over 10 minutes.
      - alert: NoLeader
        expr: absent(leader_election_master_status{name="fleet-operator"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is reconciled.
      - alert: WatchFailing
        expr: |
          min by (cluster, kind) (fleet_operator_watch_healthy) == 0
            unless on (cluster) fleet_operator_cluster_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watch of {{ $labels.kind }} in {{ $labels.cluster }} fails.
      - alert: ClusterUnreachable
        expr: min by (cluster) (fleet_operator_cluster_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} is unreachable.
      - alert: RotationFailing
        expr: min by (cluster) (fleet_operator_cluster_connection_current) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The new kubeconfig of {{ $labels.cluster }} does not work, so the former one is still in use.
      - alert: InventoryFailing
        expr: min by (provider) (fleet_operator_provider_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clusters of {{ $labels.provider }} cannot be listed.
      - alert: SettingsRejected
        expr: min by (settings) (fleet_operator_settings_valid) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The settings {{ $labels.settings }} are invalid, and a replica that restarts will not start.
