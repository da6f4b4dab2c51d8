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

    # The layers, lowest first: words, decisions, data plane, library, control
    # plane, assembly. A package imports only from its own layer and those
    # before it. Tests may import what they need.
    depguard:
      rules:
        words:
          list-mode: lax
          files:
            - "**/internal/{resp,keyspace,glob,ring,meter,event}/**"
            - "!$test"
          allow:
            - github.com/sublet/sublet/internal/redis/resp
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/redis/glob
            - github.com/sublet/sublet/internal/gateway/ring
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/invalidation/event
          deny:
            - {pkg: github.com/sublet/sublet, desc: words import only words}
            - {pkg: net, desc: words do no I/O}
            - {pkg: os, desc: words do no I/O}
            - {pkg: syscall, desc: words do no I/O}
        decisions:
          list-mode: lax
          files:
            - "**/internal/{command,tenant,limit,share,rewrite,script,shield,rule}/**"
            - "!$test"
          allow:
            - github.com/sublet/sublet/internal/redis/resp
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/redis/glob
            - github.com/sublet/sublet/internal/gateway/ring
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/invalidation/event
            - github.com/sublet/sublet/internal/redis/command
            - github.com/sublet/sublet/internal/namespace/settings
            - github.com/sublet/sublet/internal/limits/admission
            - github.com/sublet/sublet/internal/limits/share
            - github.com/sublet/sublet/internal/namespace/rewrite
            - github.com/sublet/sublet/internal/namespace/lua
            - github.com/sublet/sublet/internal/namespace/shield
          deny:
            - {pkg: github.com/sublet/sublet, desc: decisions import only words and decisions}
            - {pkg: net, desc: decisions know no sockets}
            - {pkg: syscall, desc: decisions know no sockets}
            - {pkg: go.yaml.in, desc: only config knows YAML}
        data-plane:
          list-mode: lax
          files:
            - "**/internal/{loop,topology,upstream,placement,gateway}/**"
            - "!$test"
          allow:
            - github.com/sublet/sublet/internal/redis/resp
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/redis/glob
            - github.com/sublet/sublet/internal/gateway/ring
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/invalidation/event
            - github.com/sublet/sublet/internal/redis/command
            - github.com/sublet/sublet/internal/namespace/settings
            - github.com/sublet/sublet/internal/limits/admission
            - github.com/sublet/sublet/internal/limits/share
            - github.com/sublet/sublet/internal/namespace/rewrite
            - github.com/sublet/sublet/internal/namespace/lua
            - github.com/sublet/sublet/internal/namespace/shield
            - github.com/sublet/sublet/internal/cacheentry # to know the library's scripts
            - github.com/sublet/sublet/internal/gateway/eventloop
            - github.com/sublet/sublet/internal/redis/cluster
            - github.com/sublet/sublet/internal/gateway/upstream
            - github.com/sublet/sublet/internal/peers/placement
            - github.com/sublet/sublet/internal/gateway
          deny:
            - {pkg: github.com/sublet/sublet, desc: "the data plane imports only words, decisions and itself"}
            - {pkg: net/http, desc: the data plane knows no HTTP}
            - {pkg: go.yaml.in, desc: only config knows YAML}
            - {pkg: github.com/redis, desc: client libraries never forward commands}
        transport:
          files:
            - "**/internal/{loop,topology,upstream,placement}/**"
            - "!$test"
          deny:
            - {pkg: github.com/sublet/sublet/internal/namespace/settings, desc: "in the data plane, only gateway knows tenants"}
        library:
          list-mode: lax
          files:
            - "${base-path}/*.go"
            - "${base-path}/{outbox,sublettest,subletprom,subletotel,subletvet,internal/cacheentry,internal/telemetry/tenantcap}/**"
            - "!$test"
          allow:
            - github.com/sublet/sublet/internal/redis/resp
            - github.com/sublet/sublet/internal/namespace/keyspace
            - github.com/sublet/sublet/internal/redis/glob
            - github.com/sublet/sublet/internal/gateway/ring
            - github.com/sublet/sublet/internal/telemetry/counter
            - github.com/sublet/sublet/internal/invalidation/event
            - github.com/sublet/sublet/internal/cacheentry
            - github.com/sublet/sublet/internal/telemetry/tenantcap
            - github.com/sublet/sublet/internal/invalidation/outboxsql
          deny:
            - {pkg: github.com/sublet/sublet/internal, desc: the library knows nothing of the gateway}
            - {pkg: github.com/spf13, desc: the library pulls in none of the gateway's dependencies}
            - {pkg: go.yaml.in, desc: the library pulls in none of the gateway's dependencies}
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
        control-plane:
          files:
            - "**/internal/{quota,space,erase,worker,source,migrate,doctor,metrics,admin,dashboard,supervise,figure,watch,fleet,survey,advice,view}/**"
            - "**/internal/ops/purge/**"
            - "!$test"
          deny:
            - {pkg: github.com/sublet/sublet/internal/gateway, desc: the control plane knows no client connections}
            - {pkg: github.com/sublet/sublet/internal/gateway/eventloop, desc: the control plane knows no client connections}
            - {pkg: github.com/sublet/sublet/internal/server/config, desc: only assembly imports assembly}
            - {pkg: github.com/sublet/sublet/internal/server, desc: only assembly imports assembly}
            - {pkg: github.com/sublet/sublet/internal/cli, desc: only assembly imports assembly}
        harness:
          files:
            - "**/{cmd,internal}/**"
            - "!**/internal/*test/**"
            - "!**/internal/invalidation/source/sourcetest/**"
            - "!$test"
          deny:
            - {pkg: github.com/sublet/sublet/test/harness/redistest, desc: it is for tests}
            - {pkg: github.com/sublet/sublet/test/harness/gatewaytest, desc: it is for tests}
            - {pkg: github.com/sublet/sublet/test/harness/pgtest, desc: it is for tests}
            - {pkg: github.com/sublet/sublet/test/harness/natstest, desc: it is for tests}
            - {pkg: github.com/sublet/sublet/test/harness/proctest, desc: it is for tests}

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
