# Prometheus alert rules. For another operator, replace the prefix fleet_operator and the name fleet-operator.
#
# The operator's label `cluster` names a spoke. Where Prometheus adds a `cluster` label of its own to each target, it
# renames the operator's to `exported_cluster`. The rules keep both labels, and so work either way.
groups:
  - name: fleet-operator
    rules:
      - alert: ReconcilesFailing
        expr: |
          sum by (cluster, controller) (rate(fleet_operator_reconciliations_total{outcome="failed"}[10m]))
            / sum by (cluster, controller) (rate(fleet_operator_reconciliations_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most passes of {{ $labels.controller }} fail.
      - alert: ReconcileStuck
        # Go operators export the same workqueue series. Ours are those whose target and controller also have series
        # with our prefix.
        expr: |
          max by (cluster, controller) (
            workqueue_longest_running_processor_seconds
              and ignoring (name, cluster, exported_cluster, kind, phase, outcome)
            (fleet_operator_watch_healthy or fleet_operator_reconciliations_total)
          ) > 600
        labels: {severity: warning}
        annotations:
          summary: A pass of {{ $labels.controller }} has run for over 10 minutes.
      - alert: NoLeader
        expr: |
          max by (cluster) (leader_election_master_status{name="fleet-operator"}) == 0
            or absent(max(leader_election_master_status{name="fleet-operator"}))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is reconciled.
      - alert: BucketWithoutOwner
        # Only a sharded operator has these series. A replica that is down reports no buckets, and one that waits for
        # elected replicas or another layout has no say in their number.
        expr: |
          sum by (cluster, name) (fleet_operator_shard_buckets_owned)
            < max by (cluster, name) (fleet_operator_shard_buckets unless fleet_operator_shard_blocked == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Some buckets of {{ $labels.name }} have no owner, so their objects are not reconciled.
      - alert: WatchFailing
        expr: |
          min by (cluster, exported_cluster, kind) (fleet_operator_watch_healthy) == 0
            unless on (cluster, exported_cluster) fleet_operator_cluster_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watch of {{ $labels.kind }} in {{ or $labels.exported_cluster $labels.cluster }} fails.
      - alert: ObjectsUndecodable
        expr: max by (cluster, exported_cluster, kind) (fleet_operator_cache_undecodable_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Objects of kind {{ $labels.kind }} in {{ or $labels.exported_cluster $labels.cluster }} do not decode, and are not reconciled.
      - alert: ClusterUnreachable
        expr: min by (cluster, exported_cluster) (fleet_operator_cluster_reachable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ or $labels.exported_cluster $labels.cluster }} is unreachable.
      - alert: RotationFailing
        expr: min by (cluster, exported_cluster) (fleet_operator_cluster_connection_current) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The new kubeconfig of {{ or $labels.exported_cluster $labels.cluster }} does not work, so the former one is still in use.
      - alert: InventoryFailing
        expr: min by (cluster, provider) (fleet_operator_provider_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clusters of {{ $labels.provider }} cannot be listed.
      - alert: SettingsRejected
        expr: min by (cluster, settings) (fleet_operator_settings_valid) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The settings {{ $labels.settings }} are invalid, and a replica that restarts will not start.
