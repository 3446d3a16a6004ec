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
