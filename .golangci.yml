version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gochecknoglobals
    - gochecknoinits
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (*os.File).Close # files that are written check it themselves
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test: {begin: false}
      tb: {begin: false, name: false}

    # One rule for each top folder says what it may import. Tests may import what they need.
    depguard:
      rules:
        redis:
          list-mode: lax
          files: ["${base-path}/internal/redis/**", "${base-path}/internal/retry/**", "${base-path}/internal/shrink/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
          deny:
            - {pkg: github.com/sublet/sublet, desc: "redis/ knows Redis, and no tenants"}
        namespace:
          list-mode: lax
          files: ["${base-path}/internal/namespace/**", "${base-path}/internal/cacheentry/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/redis/command
            - github.com/sublet/sublet/internal/redis/glob
            - github.com/sublet/sublet/internal/redis/hashslot
            - github.com/sublet/sublet/internal/redis/resp
            - github.com/sublet/sublet/internal/shrink
          deny:
            - {pkg: github.com/sublet/sublet, desc: "namespace/ only decides"}
            - {pkg: net, desc: "namespace/ does no I/O"}
            - {pkg: os, desc: "namespace/ does no I/O"}
            - {pkg: syscall, desc: "namespace/ does no I/O"}
        limits:
          list-mode: lax
          files: ["${base-path}/internal/limits/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/limits/
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/peers$
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/telemetry/units
            - github.com/sublet/sublet/internal/shrink
          deny:
            - {pkg: github.com/sublet/sublet, desc: "limits/ knows no client connections"}
        peers:
          list-mode: lax
          files: ["${base-path}/internal/peers/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/gateway/upstream
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/namespace/settings
            - github.com/sublet/sublet/internal/peers/placement
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
          deny:
            - {pkg: github.com/sublet/sublet, desc: "peers/ knows backends, and no sessions"}
        gateway:
          list-mode: lax
          files: ["${base-path}/internal/gateway/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/cacheentry
            - github.com/sublet/sublet/internal/gateway/
            - github.com/sublet/sublet/internal/limits/admission
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/peers$
            - github.com/sublet/sublet/internal/peers/placement
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
            - github.com/sublet/sublet/internal/telemetry/audit
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/shrink
          deny:
            - {pkg: github.com/sublet/sublet, desc: "gateway/ knows no config, reports or operators' commands"}
            - {pkg: net/http, desc: "gateway/ knows no HTTP"}
            - {pkg: github.com/redis, desc: "client libraries never forward commands"}
        ops:
          list-mode: lax
          files: ["${base-path}/internal/ops/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/cacheentry
            - github.com/sublet/sublet/internal/gateway/upstream
            - github.com/sublet/sublet/internal/limits/
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/ops/
            - github.com/sublet/sublet/internal/peers/placement
            - github.com/sublet/sublet/internal/peers/tenants
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
            - github.com/sublet/sublet/internal/telemetry/units
          deny:
            - {pkg: github.com/sublet/sublet, desc: "ops/ knows no sessions, config or terminal"}
        invalidation:
          list-mode: lax
          files: ["${base-path}/internal/invalidation/**", "!**/sourcetest/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/cacheentry
            - github.com/sublet/sublet/internal/invalidation/
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/ops/operator
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/retry
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/telemetry/stale
            - github.com/sublet/sublet/internal/telemetry/units
          deny:
            - {pkg: github.com/sublet/sublet, desc: "invalidation/ reaches keys through ops/operator"}
        telemetry:
          list-mode: lax
          files: ["${base-path}/internal/telemetry/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/gateway/upstream
            - github.com/sublet/sublet/internal/invalidation/worker
            - github.com/sublet/sublet/internal/namespace/
            - github.com/sublet/sublet/internal/ops/operator
            - github.com/sublet/sublet/internal/ops/survey
            - github.com/sublet/sublet/internal/peers$
            - github.com/sublet/sublet/internal/redis/
            - github.com/sublet/sublet/internal/telemetry/
            - github.com/sublet/sublet/internal/retry
            - github.com/sublet/sublet/internal/shrink
          deny:
            - {pkg: github.com/sublet/sublet, desc: "telemetry/ knows no sessions or config"}
        server:
          list-mode: lax
          files: ["${base-path}/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/sublet/sublet/internal/cli, desc: "only cmd/ imports cli/"}
            - {pkg: github.com/sublet/sublet/test, desc: "it is for tests"}
        cli:
          list-mode: lax
          files: ["${base-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/sublet/sublet/internal/gateway, desc: "cli/ reaches the gateway through server/"}
            - {pkg: github.com/sublet/sublet/test, desc: "it is for tests"}
            - {pkg: charm.land/lipgloss, desc: "loading it can run programs and query the terminal"}
        library:
          list-mode: lax
          files: ["${base-path}/*.go", "${base-path}/{outbox,sublettest,subletprom,subletotel,subletvet}/**", "!$test"]
          allow:
            - github.com/sublet/sublet/internal/cacheentry
            - github.com/sublet/sublet/internal/invalidation/event
            - github.com/sublet/sublet/internal/invalidation/outboxsql
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/telemetry/tenantcap
            - github.com/sublet/sublet/internal/redis/client
            - github.com/sublet/sublet/internal/redis/pipelined
          deny:
            - {pkg: github.com/sublet/sublet/internal, desc: "the library knows nothing of the gateway"}
        # Each large dependency has one place.
        yaml:
          list-mode: lax
          files: ["$all", "!**/internal/server/config/**", "!$test"]
          deny:
            - {pkg: go.yaml.in, desc: "only config knows YAML"}
        terminal:
          list-mode: lax
          files: ["$all", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: charm.land, desc: "only cli/ knows the terminal"}
            - {pkg: github.com/spf13, desc: "only cli/ knows the command line"}
        library-core:
          files:
            - "${base-path}/*.go"
            - "${base-path}/{sublettest,internal/cacheentry,internal/telemetry/tenantcap}/**"
            - "!$test"
          deny:
            - {pkg: github.com/prometheus, desc: "in the library, only subletprom knows Prometheus"}
            - {pkg: go.opentelemetry.io, desc: "in the library, only subletotel knows OpenTelemetry"}
            - {pkg: github.com/jackc, desc: "in the library, only outbox knows PostgreSQL"}
            - {pkg: golang.org/x/tools, desc: "in the library, only subletvet knows the analysis framework"}

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/sublet/sublet

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
