# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: one broken tenant, over two gateways, in an app that looks well
    interval: 1m
    input_series:
      - {series: 'sublet_lookups_total{instance="a",app="p.b",tenant="acme",result="hit"}', values: 0+90000x40}
      - {series: 'sublet_lookups_total{instance="a",app="p.b",tenant="acme",result="miss"}', values: 0+1000x40}
      - {series: 'sublet_lookups_total{instance="a",app="p.b",tenant="hooli",result="hit"}', values: 0+60x40}
      - {series: 'sublet_lookups_total{instance="b",app="p.b",tenant="hooli",result="miss"}', values: 0+540x40}
      - {series: 'sublet_lookups_total{instance="a",app="p.b",tenant="quiet",result="hit"}', values: 0x40}
      - {series: 'sublet_lookups_total{instance="a",app="p.b",tenant="quiet",result="miss"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: SubletHitRateLow
        exp_alerts:
          - exp_labels: {app: p.b, tenant: hooli, severity: warning}
            exp_annotations:
              summary: Only 10% of the reads of p.b hooli hit
              description: Check that it fills the keys that it reads, and that they are not being evicted.

  - name: a backend that one gateway finds exposed
    interval: 1m
    input_series:
      - {series: 'sublet_backend_protected{instance="a",backend="main"}', values: 1x20}
      - {series: 'sublet_backend_protected{instance="b",backend="main"}', values: 0x20}
      - {series: 'sublet_backend_protected{instance="a",backend="other"}', values: 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: SubletBackendUnprotected
        exp_alerts:
          - exp_labels: {backend: main, severity: warning}
            exp_annotations:
              summary: Memory protection does not hold on backend main
              description: An app there can lose keys or writes to its neighbours. The dashboard, `sublet top` and the log have the reason and the fix.

  - name: gateways that are gone, in jobs of any name
    interval: 1m
    input_series:
      - {series: 'up{job="cache",instance="stopped"}', values: 1x5 0x60}
      - {series: 'sublet_backend_up{job="cache",instance="stopped",backend="main"}', values: 1x5 stale}
      - {series: 'up{job="cache",instance="another-program"}', values: 0x65}
      - {series: 'up{job="sublet",instance="never-started"}', values: 0x65}
      - {series: 'up{job="pods",instance="last"}', values: 1x5 stale}
      - {series: 'sublet_backend_up{job="pods",instance="last",backend="main"}', values: 1x5 stale}
      - {series: 'up{job="pods",instance="another-program"}', values: 1x65}
      - {series: 'up{job="scaled",instance="old"}', values: 1x5 stale}
      - {series: 'sublet_backend_up{job="scaled",instance="old",backend="main"}', values: 1x5 stale}
      - {series: 'up{job="scaled",instance="new"}', values: 1x65}
      - {series: 'sublet_backend_up{job="scaled",instance="new",backend="main"}', values: 1x65}
    promql_expr_test:
      - expr: count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="SubletGatewayDown",job="cache",instance="stopped"}', value: 1}
          - {labels: '{alertname="SubletGatewayDown",job="sublet",instance="never-started"}', value: 1}
          - {labels: '{alertname="SubletNoGatewayLeft",job="pods"}', value: 1}

  - name: every other alert fires
    interval: 1m
    input_series:
      - {series: 'sublet_backend_up{backend="main"}', values: 0x60}
      - {series: 'sublet_backend_up{backend="cluster"}', values: 1x60}
      - {series: 'sublet_backend_faults{backend="cluster",reason="down"}', values: 1x60}
      - {series: 'sublet_backend_faults{backend="cluster",reason="refuses_writes"}', values: 1x60}
      - {series: 'sublet_backend_faults{backend="cluster",reason="disk"}', values: 1x60}
      - {series: 'sublet_failed_commands_total{app="p.b",tenant="x"}', values: 0+60x60}
      - {series: 'sublet_evicted_keys_total{app="p.b",tenant="x",cause="redis"}', values: 0+60x60}
      - {series: 'sublet_evicted_keys_total{app="p.b",tenant="x",cause="fair_share"}', values: 0+60x60}
      - {series: 'sublet_script_overruns_total{app="p.b",tenant="x"}', values: 0+1x60}
      - {series: 'sublet_advice{app="p.b",tenant="x",kind="noisy_neighbour"}', values: 1x60}
      - {series: 'sublet_throttled_total{app="p.b",tenant="x",reason="oom"}', values: 0+60x60}
      - {series: 'sublet_throttled_total{app="p.b",tenant="x",reason="connections"}', values: 0+60x60}
      - {series: 'sublet_refused_commands_total{app="p.b",tenant="x"}', values: 0+60x60}
      - {series: 'sublet_commands_total{app="p.b",tenant="x"}', values: 0+600x60}
      - {series: 'sublet_stampede_ongoing_seconds{app="p.b",tenant="x"}', values: 90x60}
      - {series: 'sublet_command_duration_seconds_bucket{app="p.b",le="0.1024"}', values: 0+10x60}
      - {series: 'sublet_command_duration_seconds_bucket{app="p.b",le="+Inf"}', values: 0+20x60}
      - {series: 'sublet_tenants_in_trouble{app="p.b",reason="hit_rate"}', values: 2x60}
      - {series: 'sublet_tenants{app="p.b"}', values: 5000x60}
      - {series: 'sublet_invalidation_oldest_event_age_seconds{app="p.b",source="stream"}', values: 0+60x60}
      - {series: 'sublet_invalidation_lag_seconds_bucket{app="p.b",source="stream",le="10"}', values: 0+10x60}
      - {series: 'sublet_invalidation_lag_seconds_bucket{app="p.b",source="stream",le="+Inf"}', values: 0+20x60}
      - {series: 'sublet_invalidation_events_total{app="p.b",source="stream",outcome="dead"}', values: 0+1x60}
      - {series: 'sublet_stale{app="p.b",tenant="x"}', values: 1x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 50m
        exp_samples: [{labels: "{}", value: 19}]

  - name: a failover, and a cache at its own limit with labels for all its tenants, raise none
    interval: 1m
    input_series:
      - {series: 'sublet_backend_up{backend="main"}', values: 1x60}
      - {series: 'sublet_backend_faults{backend="main",reason="down"}', values: 0x60}
      - {series: 'sublet_failed_commands_total{app="p.b",tenant="x"}', values: 0x48 500x12} # a failover
      - {series: 'sublet_evicted_keys_total{app="p.b",tenant="x",cause="quota"}', values: 0+6000x60}
      - {series: 'sublet_lookups_total{app="p.b",tenant="x",result="hit"}', values: 0+9000x60}
      - {series: 'sublet_lookups_total{app="p.b",tenant="x",result="miss"}', values: 0+1000x60}
      - {series: 'sublet_refused_commands_total{app="p.b",tenant="x"}', values: 0+1x60}
      - {series: 'sublet_commands_total{app="p.b",tenant="x"}', values: 0+10000x60}
      - {series: 'sublet_tenants_in_trouble{app="p.b",reason="throttled"}', values: 1x60}
      - {series: 'sublet_tenants{app="p.b"}', values: 40x60}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 51m
        exp_samples: []

  - name: a reload that failed on one gateway
    interval: 1m
    input_series:
      - {series: 'sublet_config_last_reload_successful{instance="a"}', values: 1x10}
      - {series: 'sublet_config_last_reload_successful{instance="b"}', values: 1 0x9}
    alert_rule_test:
      - eval_time: 8m
        alertname: SubletReloadFailed
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: b could not reload its config
              description: The old one is in force, and a restart may fail. `sublet reload`, the dashboard and the log have the cause.
