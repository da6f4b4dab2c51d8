CREATE TABLE reports (tenant text, id text);

-- The outbox. Workers delete each row once they have applied it.
CREATE TABLE IF NOT EXISTS "sublet_outbox" (
  id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  version    smallint NOT NULL DEFAULT 1,
  type       text NOT NULL,
  data       json NOT NULL,
  size       integer GENERATED ALWAYS AS (octet_length(data::text)) STORED,
  created_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

-- Wakes the workers at commit. They also poll.
CREATE OR REPLACE FUNCTION "sublet_wake:sublet_outbox"() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify(TG_TABLE_NAME, '');
  RETURN NULL;
END
$$;
CREATE OR REPLACE TRIGGER sublet_wake AFTER INSERT ON "sublet_outbox"
  FOR EACH STATEMENT EXECUTE FUNCTION "sublet_wake:sublet_outbox"();

-- Emits an event for the old and the new row of each write.
DO $sublet$
BEGIN
PERFORM 1 FROM "reports" AS t, "sublet_outbox" AS outbox LIMIT 0;
CREATE OR REPLACE FUNCTION "sublet_outbox:reports"() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $emit$
DECLARE
  event_type CONSTANT text := $type$reports.changed$type$;
  old_data text;
  new_data text;
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    EXECUTE $all$INSERT INTO "sublet_outbox" (version, type, data) SELECT 1, $1, (SELECT coalesce(json_object_agg(key, value), '{}')
      FROM json_each(regexp_replace(row_to_json(t.*)::text, $re$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$re$, $re$\1$re$, 'gi')::json)
      WHERE octet_length(value::text) <= 2000) FROM $all$ || TG_RELID::regclass || ' AS t' USING event_type;
    RETURN NULL;
  END IF;
  IF TG_OP <> 'INSERT' THEN
    old_data := (SELECT coalesce(json_object_agg(key, value), '{}')
      FROM json_each(regexp_replace(row_to_json(OLD.*)::text, $re$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$re$, $re$\1$re$, 'gi')::json)
      WHERE octet_length(value::text) <= 2000);
    INSERT INTO "sublet_outbox" (version, type, data) VALUES (1, event_type, old_data::json);
  END IF;
  IF TG_OP <> 'DELETE' THEN
    new_data := (SELECT coalesce(json_object_agg(key, value), '{}')
      FROM json_each(regexp_replace(row_to_json(NEW.*)::text, $re$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$re$, $re$\1$re$, 'gi')::json)
      WHERE octet_length(value::text) <= 2000);
    IF new_data IS DISTINCT FROM old_data THEN
      INSERT INTO "sublet_outbox" (version, type, data) VALUES (1, event_type, new_data::json);
    END IF;
  END IF;
  RETURN NULL;
END
$emit$;
CREATE OR REPLACE TRIGGER "sublet_outbox:rows" AFTER INSERT OR UPDATE OR DELETE ON "reports"
  FOR EACH ROW EXECUTE FUNCTION "sublet_outbox:reports"();
CREATE OR REPLACE TRIGGER "sublet_outbox:truncate" BEFORE TRUNCATE ON "reports"
  FOR EACH STATEMENT EXECUTE FUNCTION "sublet_outbox:reports"();
END
$sublet$;

INSERT INTO sublet_outbox (version, type, data, created_at) VALUES (1, 'report.changed', '{"id":"by-outbox","tenant":"acme"}', '2027-01-02 10:46:49.355771+00');
INSERT INTO sublet_outbox (version, type, data, created_at) VALUES (1, 'sublet.invalidate', '{"version":1,"tenant":"acme","keys":["invoice:6"]}', '2027-01-02 10:46:49.35938+00');
INSERT INTO sublet_outbox (version, type, data, created_at) VALUES (1, 'reports.changed', '{ "tenant" : "acme", "id" : "by-trigger" }', '2027-01-02 10:46:49.417188+00');
