// What the page reads of /api/v1. The Go types are in internal/telemetry/report.

interface Scope {
  complete: boolean;
  text: string;
  processes: { id: string; host: string; pid: number; version: string; gateway: boolean; worker: boolean; started: string; answered: boolean; config?: string; reload_error?: string }[];
  configs_differ: boolean;
}

interface Events {
  commands: number;
  bytes_in: number;
  bytes_out: number;
  hits: number;
  misses: number;
  refusals: number;
  failures: number;
  invalidations: number;
  evicted: { quota: number; fair_share: number; redis: number };
}

interface Stampedes {
  count: number;
  ongoing_seconds: number;
  last: { began: string; recovery_seconds: number; recovered: boolean } | null;
}

interface Measures {
  ops_per_second: number;
  hit_rate: number | null;
  p50_seconds: number | null;
  p99_seconds: number | null;
  backend_time_share: number;
  dedicated_connections: number;
  invalidation_lag_seconds: number | null;
  invalidation_lag_p99_seconds: number | null;
  memory_bytes: number | null;
  keys: number | null;
  clients: number;
  stampedes: Stampedes;
  per_second: Events;
  totals: Events;
}

interface Trouble {
  causes?: string[];
  reason: string;
  critical: boolean;
  text: string;
  fix: string;
}

interface Row extends Measures {
  login: string;
  app: string;
  tenant: string;
  backend: string;
  tenanted: boolean;
  memory_limit_bytes: number;
  eviction: string;
  troubles: Trouble[];
}

interface List {
  scope: Scope;
  matched: number;
  troubled: number;
  namespaces: Row[];
}

type Column =
  | "ops" | "bytes_in" | "bytes_out" | "hit_rate" | "p50_seconds" | "p99_seconds" | "refusals" | "failures" | "throttled"
  | "evicted_quota" | "evicted_fair_share" | "evicted_redis" | "invalidation_lag_seconds" | "memory_bytes";

type Series = { start: number } & Record<Column, (number | null)[]>;

interface Frequent {
  name: string;
  per_second: number;
}

interface Unmatched {
  context: string;
  commands: number;
  example: string;
  last: string;
}

interface Page {
  rules: { rule: string; deleted: number; absent: number }[];
  scope: Scope;
  namespace: Row;
  exposure?: string;
  plan?: string;
  state?: "active" | "suspended" | "disabled";
  seen: boolean;
  hot_keys: Frequent[];
  commands: Frequent[];
  refusals: Frequent[];
  failures: Frequent[];
  unmatched: Unmatched[];
  history: Series;
}

interface Survey {
  done: boolean;
  at: string;
  keys: number;
  bytes: number;
  contexts: { name: string; keys: number; bytes: number }[];
  big_keys: { db: number; name: string; type: string; ttl_ms: number; bytes: number }[];
  error?: string;
}

interface Source {
  app: string;
  source: string;
  trouble?: string;
  workers: number;
  backlog: number;
  oldest_seconds: number;
  applied: number;
  lag_p50_seconds: number | null;
  lag_p99_seconds: number | null;
}

interface DeadLetters {
  app: string;
  waiting: number | null;
  reasons: { reason: string; letters: number; newest: { time: string; source: string; type: string; data: string } }[];
  error?: string;
}

interface DeadLetterList {
  apps: DeadLetters[];
}

interface Backend {
  name: string;
  up: boolean;
  faults: { reason: "down" | "refuses_writes" | "disk"; node?: string; text: string; fix: string }[];
  server: string;
  version: string;
  memory_bytes: number;
  maxmemory_bytes: number;
  maxmemory_policy: string;
  persists: boolean;
  exposure?: string;
}

interface Overview {
  scope: Scope;
  total: Measures;
  backends: Backend[];
  invalidation: Source[];
  history: Series;
}

interface Advice {
  kind: string;
  login: string;
  summary: string;
  evidence: string[];
  fix: string;
  seen: string;
}

interface Advised {
  advice: Advice[];
}
