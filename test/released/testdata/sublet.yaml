version: 1
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0", token: admin-token}
loops: 1
buffers: 256mb
timeouts: {login: 1m, backend: 1m, drain: 1s}
backends:
  main: redis://${MAIN}
  big: {url: "redis://${BIG}"}
  cluster: redis://${CLUSTER}
apps:
  prod.auth:
    password: [password, former-password]
    contexts: [session, kinds]
    deny: [FLUSHALL, CLIENT|KILL]
    limits: {memory: 64mb, eviction: allkeys-lru, keep: ["kinds:*"], ops: 50000, connections: 100}
    needs: {version: "7.0"}
  prod.billing:
    password: password
    shield: [{match: "page:*", max_wait: 1m}]
    tenants:
      secret: billing-secret
      shared: ["plans:"]
      limits: {memory: 16mb, eviction: noeviction}
      overrides:
        hooli: {password: password, limits: {memory: 32mb}}
        gone: {disabled: true}
    invalidation:
      sources:
        - stream: events
        - postgres: ${DATABASE_URL}
      rules:
        - {event: [report.changed, reports.*], tenant: "{tenant}", keys: ["report:{id}"]}
        - {event: refund.made, tenant: "{tenant}", keys: ["report:{refundId}"], tags: ["refund:{id?}"], db: 3}
  prod.jobs:
    password: password
    tenants:
      secret: jobs-secret
      overrides: {acme: {backend: main}}
  prod.shop: {password: password, backend: cluster}
  prod.search: {password: password, backend: cluster, placement: spread}
  prod.crm:
    password: password
    backend: cluster
    shield: [{match: "page:*", max_wait: 1m}]
    tenants: {secret: crm-secret, shared: ["plans:"]}
