# Every field that needs no other file.
version: 1
listen: 127.0.0.1:7380
admin:
  listen: 127.0.0.1:7381
  token: s3cret-token
backends:
  main: redis://gateway:s3cret%2F1@127.0.0.1:7379/0
  local:
    url: unix:///run/redis/redis.sock
loops: 2
buffers: 256mb
read_cache: 16mb
read_cache_min_reads: 8
timeouts:
  login: 3s
  backend: 1500ms
  drain: 1m
apps:
  prod.auth:
    password: 0123
    backend: local
    listen: 127.0.0.1:7390
    contexts: [session, token]
    deny:
      - KEYS
      - FLUSHALL
  prod.billing:
    password: [s3cret-né, s3cret-old]
    tenants:
      secret: s3cret-tenants
      shared: ["plans:"]
      overrides:
        acme:
          password: s3cret-acme
        initech:
          disabled: true
