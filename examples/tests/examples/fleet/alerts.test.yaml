rule_files: [../../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each fault fires its own alert, and what is healthy fires none
    interval: 1m
    input_series:
      - {series: 'fleet_operator_reconciliations_total{controller="bad",outcome="failed"}', values: 0+3x30}
      - {series: 'fleet_operator_reconciliations_total{controller="bad",outcome="completed"}', values: 0+1x30}
      - {series: 'fleet_operator_reconciliations_total{controller="good",outcome="failed"}', values: 0+1x30}
      - {series: 'fleet_operator_reconciliations_total{controller="good",outcome="completed"}', values: 0+3x30}
      - {series: 'workqueue_longest_running_processor_seconds{controller="bad"}', values: 0+60x30}
      - {series: 'workqueue_longest_running_processor_seconds{controller="good"}', values: 1x30}
      - {series: 'leader_election_master_status{name="fleet-operator",pod="a"}', values: 1x10 0x19}
      - {series: 'leader_election_master_status{name="fleet-operator",pod="b"}', values: 0x30}
      - {series: 'fleet_operator_cluster_reachable{cluster="down"}', values: 0x30}
      - {series: 'fleet_operator_cluster_reachable{cluster="up"}', values: 1x30}
      - {series: 'fleet_operator_cluster_connection_current{cluster="down"}', values: 1x30}
      - {series: 'fleet_operator_cluster_connection_current{cluster="up"}', values: 0x30}
      - {series: 'fleet_operator_watch_healthy{cluster="down",kind="ConfigMap"}', values: 0x30}
      - {series: 'fleet_operator_watch_healthy{cluster="up",kind="ConfigMap"}', values: 1x30}
      - {series: 'fleet_operator_watch_healthy{cluster="up",kind="Spread"}', values: 0x30}
      - {series: 'fleet_operator_provider_healthy{provider="hub"}', values: 1x30}
      - {series: 'fleet_operator_provider_healthy{provider="spokes"}', values: 0x30}
      - {series: 'fleet_operator_settings_valid{settings="tuning"}', values: 1x10 0x19}
    promql_expr_test:
      - expr: ALERTS{alertname=~"NoLeader|SettingsRejected"}
        eval_time: 10m
      - expr: count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ReconcilesFailing",controller="bad"}', value: 1}
          - {labels: '{alertname="RotationFailing",cluster="up"}', value: 1}
          - {labels: '{alertname="ReconcileStuck",controller="bad"}', value: 1}
          - {labels: '{alertname="NoLeader"}', value: 1}
          - {labels: '{alertname="WatchFailing",cluster="up",kind="Spread"}', value: 1}
          - {labels: '{alertname="ClusterUnreachable",cluster="down"}', value: 1}
          - {labels: '{alertname="InventoryFailing",provider="spokes"}', value: 1}
          - {labels: '{alertname="SettingsRejected",settings="tuning"}', value: 1}

  - name: a stuck pass of another operator fires nothing, and our very first pass does
    interval: 1m
    input_series:
      - {series: 'workqueue_longest_running_processor_seconds{job="go",instance="a",name="certs",controller="certs"}', values: 0+60x30}
      - {series: 'workqueue_longest_running_processor_seconds{job="go",instance="a",name="idle",controller="idle"}', values: 0+60x30}
      - {series: 'workqueue_longest_running_processor_seconds{job="go",instance="a",name="old"}', values: 0+60x30}
      - {series: 'workqueue_longest_running_processor_seconds{job="ours",instance="b",name="idle",controller="idle"}', values: 0x30}
      - {series: 'workqueue_longest_running_processor_seconds{job="ours",instance="b",name="copier",controller="copier"}', values: 0+60x30}
      - {series: 'fleet_operator_watch_healthy{job="ours",instance="b",controller="idle",cluster="hub",kind="Spread"}', values: 1x30}
      - {series: 'fleet_operator_watch_healthy{job="ours",instance="b",controller="copier",cluster="hub",kind="Spread"}', values: 1x30}
    promql_expr_test:
      - expr: count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ReconcileStuck",controller="copier"}', value: 1}
          # No replica exports the series at all.
          - {labels: '{alertname="NoLeader"}', value: 1}

  - name: where Prometheus adds a cluster label, spokes and hubs are still told apart
    interval: 1m
    input_series:
      - {series: 'fleet_operator_cluster_reachable{cluster="prod",exported_cluster="down"}', values: 0x30}
      - {series: 'fleet_operator_cluster_reachable{cluster="prod",exported_cluster="up"}', values: 1x30}
      - {series: 'fleet_operator_cluster_connection_current{cluster="prod",exported_cluster="up"}', values: 0x30}
      - {series: 'fleet_operator_watch_healthy{cluster="prod",exported_cluster="down",controller="copier",kind="ConfigMap"}', values: 0x30}
      - {series: 'fleet_operator_watch_healthy{cluster="prod",exported_cluster="up",controller="copier",kind="ConfigMap"}', values: 0x30}
      - {series: 'fleet_operator_cache_undecodable_objects{cluster="prod",exported_cluster="up",controller="copier",kind="Spread"}', values: 1x30}
      - {series: 'workqueue_longest_running_processor_seconds{cluster="prod",name="copier",controller="copier"}', values: 0+60x30}
      - {series: 'leader_election_master_status{cluster="prod",name="fleet-operator"}', values: 1x30}
      - {series: 'leader_election_master_status{cluster="staging",name="fleet-operator"}', values: 0x30}
    promql_expr_test:
      - expr: count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WatchFailing",cluster="prod",exported_cluster="up",kind="ConfigMap"}', value: 1}
          - {labels: '{alertname="ObjectsUndecodable",cluster="prod",exported_cluster="up",kind="Spread"}', value: 1}
          - {labels: '{alertname="ClusterUnreachable",cluster="prod",exported_cluster="down"}', value: 1}
          - {labels: '{alertname="RotationFailing",cluster="prod",exported_cluster="up"}', value: 1}
          - {labels: '{alertname="ReconcileStuck",cluster="prod",controller="copier"}', value: 1}
          - {labels: '{alertname="NoLeader",cluster="staging"}', value: 1}
    alert_rule_test:
      - alertname: WatchFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, exported_cluster: up, kind: ConfigMap}
            exp_annotations: {summary: The watch of ConfigMap in up fails.}

  - name: objects that do not decode fire until they are mended
    interval: 1m
    input_series:
      - {series: 'fleet_operator_cache_undecodable_objects{cluster="hub",controller="copier",kind="Spread"}', values: 2x10 0x19}
      - {series: 'fleet_operator_cache_undecodable_objects{cluster="hub",controller="copier",kind="ConfigMap"}', values: 0x30}
    alert_rule_test:
      - alertname: ObjectsUndecodable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hub, kind: Spread}
            exp_annotations: {summary: 'Objects of kind Spread in hub do not decode, and are not reconciled.'}
      - alertname: ObjectsUndecodable
        eval_time: 12m

  - name: a bucket without an owner fires, and neither a handover nor replicas that wait do
    interval: 1m
    input_series:
      - {series: 'fleet_operator_shard_buckets{name="short",pod="a"}', values: 64x10}
      - {series: 'fleet_operator_shard_buckets_owned{name="short",pod="a"}', values: 63x10}
      - {series: 'fleet_operator_shard_buckets{name="whole",pod="a"}', values: 64x10}
      - {series: 'fleet_operator_shard_buckets_owned{name="whole",pod="a"}', values: 32x8 20 32}
      - {series: 'fleet_operator_shard_buckets{name="whole",pod="b"}', values: 64x10}
      - {series: 'fleet_operator_shard_buckets_owned{name="whole",pod="b"}', values: 32x10}
      - {series: 'fleet_operator_shard_buckets{name="whole",pod="c"}', values: 128x10}
      - {series: 'fleet_operator_shard_buckets_owned{name="whole",pod="c"}', values: 0x10}
      - {series: 'fleet_operator_shard_blocked{name="whole",pod="c"}', values: 1x10}
      - {series: 'fleet_operator_shard_buckets{name="elected",pod="a"}', values: 64x10}
      - {series: 'fleet_operator_shard_buckets_owned{name="elected",pod="a"}', values: 0x10}
      - {series: 'fleet_operator_shard_blocked{name="elected",pod="a"}', values: 1x10}
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertname="BucketWithoutOwner",alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{name="short"}', value: 1}
