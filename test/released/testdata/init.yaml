# sublet's configuration. It holds secrets: keep it out of version control, or
# replace each secret with ${NAME} to read it from the environment.
# "sublet check" validates this file, and SIGHUP makes "sublet serve" reload it.
version: 1

# Where clients connect: HOST:PORT or unix:PATH.
listen: "127.0.0.1:6380"
# tls: {cert: server.crt, key: server.key}

# HTTP, for the dashboard, metrics and health checks.
admin:
  listen: "127.0.0.1:6381"
  token: "a-random-secret"

# sublet runs a private Redis of its own, and keeps its data on disk.
# private: {dir: sublet-data, maxmemory: 1gb}
#
# To share an existing Redis, put this in place of private:
# backends:
#   main: redis://127.0.0.1:6379

# Each app sees a Redis of its own. "sublet url ENV.APP" prints how to reach it.
apps:
  dev.auth:
    password: "a-random-secret" # or a list, while you rotate it
    # contexts: [session, token] # refuse keys that start with anything else
    # deny: [KEYS, FLUSHDB, FLUSHALL]
  dev.billing:
    password: "a-random-secret" # or a list, while you rotate it
    # contexts: [session, token] # refuse keys that start with anything else
    # deny: [KEYS, FLUSHDB, FLUSHALL]
    # Any dev.billing.TENANT can log in, with a password derived from this secret.
    # Under the app's own login, keys start with t:TENANT: or a shared prefix.
    tenants:
      secret: "a-random-secret"
      # shared: ["plans:"]
      # overrides: {initech: {disabled: true}}
