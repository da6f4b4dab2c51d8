# Alerts for sublet. Scrape every gateway and worker; these add them up.
groups:
  - name: sublet-processes
    rules:
      # A target is known by what it has given before, so its job may have any name.
      - alert: SubletGatewayDown
        expr: up == 0 and on (job, instance) (max_over_time(sublet_backend_up[7d]) or up{job=~".*sublet.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway or worker {{ $labels.instance }} does not answer Prometheus"
          description: It has stopped, or its admin.listen or admin.token has changed.
      # Service discovery drops a target that has stopped. That is as meant, unless it was the last.
      - alert: SubletNoGatewayLeft
        expr: |
          count by (job) (max_over_time(sublet_backend_up[1d]))
            unless count by (job) (sublet_backend_up or (up and on (job, instance) max_over_time(sublet_backend_up[1d])))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No gateway or worker is left in the job {{ $labels.job }}"
          description: If the job was renamed or ended, this stops after a day.

  - name: sublet-backends
    rules:
      - alert: SubletBackendDown
        expr: sublet_backend_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach backend {{ $labels.backend }}"
          description: Its clients get errors. The gateway's log has the cause.
      - alert: SubletShardDown
        expr: sublet_backend_faults{reason="down"} > 0 and ignoring (reason) sublet_backend_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of the shards of backend {{ $labels.backend }}"
          description: The namespaces there get errors. The dashboard and `sublet top` name the nodes.
      - alert: SubletBackendRefusesWrites
        expr: sublet_backend_faults{reason="refuses_writes"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Backend {{ $labels.backend }} refuses the writes of {{ $labels.instance }}"
          description: It is a replica, or waits for replicas or shards. The dashboard, `sublet top` and the log have the cause.
      - alert: SubletBackendDiskFailing
        expr: max by (backend) (sublet_backend_faults{reason="disk"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Backend {{ $labels.backend }} cannot write to its disk"
          description: It refuses writes, or would lose them in a restart. The disk may be full; the server's log has the error.
      - alert: SubletReloadFailed
        expr: sublet_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its config"
          description: The old one is in force, and a restart may fail. `sublet reload`, the dashboard and the log have the cause.
      - alert: SubletBackendUnprotected
        expr: min by (backend) (sublet_backend_protected) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Memory protection does not hold on backend {{ $labels.backend }}"
          description: An app there can lose keys or writes to its neighbours. The dashboard, `sublet top` and the log have the reason and the fix.
      - alert: SubletBackendEvicts
        expr: sum by (app) (rate(sublet_evicted_keys_total{cause="redis"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The backend itself is evicting keys of {{ $labels.app }}"
          description: Something fills it round the gateways, so no limit or share holds. Run `sublet doctor`.
      - alert: SubletScriptBlocksBackend
        expr: sum by (app, tenant) (increase(sublet_script_overruns_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A script of {{ $labels.app }} {{ $labels.tenant }} blocked the backend"
          description: Every namespace there waited for it. Split its work into short calls.
      - alert: SubletOutgrownSharing
        expr: max by (app, tenant, kind) (sublet_advice{kind!="unmatched",kind!="stale"}) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.app }} {{ $labels.tenant }} has outgrown its backend: {{ $labels.kind }}"
          description: "`sublet usage` has the evidence and the fix."

  - name: sublet-tenants
    rules:
      - alert: SubletHitRateLow
        expr: |
          sum by (app, tenant) (rate(sublet_lookups_total{result="hit"}[10m]))
            / (sum by (app, tenant) (rate(sublet_lookups_total[10m])) > 0.1) < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the reads of {{ $labels.app }} {{ $labels.tenant }} hit"
          description: Check that it fills the keys that it reads, and that they are not being evicted.
      - alert: SubletOutOfMemory
        expr: sum by (app, tenant) (rate(sublet_throttled_total{reason="oom"}[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Writes of {{ $labels.app }} {{ $labels.tenant }} are refused for memory"
          description: Raise its memory limit or the backend's, delete keys, or let it evict.
      # By app, because a backend's fault fails all its tenants at once. A failover is over before this fires.
      - alert: SubletCommandsFailing
        expr: sum by (app) (rate(sublet_failed_commands_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Commands of {{ $labels.app }} fail at its backend"
          description: "`sublet top --sort failures` names the tenants, and `sublet usage LOGIN` lists the errors."
      - alert: SubletCommandsRefused
        expr: |
          sum by (app, tenant) (rate(sublet_refused_commands_total[5m]))
            / (sum by (app, tenant) (rate(sublet_commands_total[5m])) > 0.1) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the commands of {{ $labels.app }} {{ $labels.tenant }} are refused"
          description: "`sublet usage LOGIN` lists the refusals."
      - alert: SubletLoginsTurnedAway
        expr: sum by (app, tenant) (rate(sublet_throttled_total{reason="connections"}[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} {{ $labels.tenant }} is at its limit on connections"
          description: Look for a leak of connections, or raise limits.connections or the backend's maxclients.
      - alert: SubletEvictedForFairShare
        expr: sum by (app, tenant) (rate(sublet_evicted_keys_total{cause="fair_share"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} {{ $labels.tenant }} keeps losing keys to make room for others"
          description: Its app or its backend is full. Give either more memory.
      - alert: SubletStampedeLasts
        expr: max by (app, tenant) (sublet_stampede_ongoing_seconds) > 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} {{ $labels.tenant }} has been in a stampede for {{ $value | humanizeDuration }}"
          description: Its misses are reaching the source of its data. Shield its hot keys, or read them through the library.
      - alert: SubletSlow
        expr: histogram_quantile(0.99, sum by (app, le) (rate(sublet_command_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.app }} is {{ $value | humanizeDuration }}"
          description: "`sublet usage {{ $labels.app }}` names any neighbour that causes it. Otherwise look at its big keys and commands."
      # The rules above see the tenants past the cap on labels only as one sum, in which a broken one is lost.
      - alert: SubletUnlabelledTenantsInTrouble
        expr: max by (app, reason) (sublet_tenants_in_trouble) > 0 and on (app) max by (app) (sublet_tenants) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tenants of {{ $labels.app }} are in trouble: {{ $labels.reason }}"
          description: Some may have no label of their own. `sublet top` and the dashboard name them.

  - name: sublet-invalidation
    rules:
      - alert: SubletInvalidationStuck
        expr: max by (app, source) (sublet_invalidation_oldest_event_age_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An event of {{ $labels.app }} has waited for {{ $value | humanizeDuration }} in {{ $labels.source }}"
          description: Stale data is being served. The workers are absent or stuck, or the source does not answer.
      # The advice brings a worker's findings to the gateways' metrics, in case the worker is not scraped.
      - alert: SubletStale
        expr: max by (app, tenant) (sublet_stale or sublet_advice{kind=~"stale"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} {{ $labels.tenant }} is served stale data"
          description: A rule no longer matches its keys, or its events wait. `sublet usage LOGIN` has the key that was tried and the one that is read.
      - alert: SubletInvalidationSlow
        expr: histogram_quantile(0.99, sum by (app, source, le) (rate(sublet_invalidation_lag_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Invalidations of {{ $labels.app }} from {{ $labels.source }} take {{ $value | humanizeDuration }} at p99"
          description: Run more workers, or replace patterns in the rules with tags.
      - alert: SubletDeadLetters
        expr: sum by (app, source) (increase(sublet_invalidation_events_total{outcome="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.app }} from {{ $labels.source }} could not be applied"
          description: "`sublet dead-letters list APP` has the reasons."
