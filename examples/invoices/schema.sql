CREATE TABLE customers (
  tenant_id text,
  id        bigint,
  name      text NOT NULL,
  PRIMARY KEY (tenant_id, id)
);

CREATE TABLE invoices (
  tenant_id   text,
  id          bigint,
  customer_id bigint NOT NULL,
  cents       bigint NOT NULL,
  PRIMARY KEY (tenant_id, id),
  FOREIGN KEY (tenant_id, customer_id) REFERENCES customers
);

INSERT INTO customers VALUES ('acme', 7, 'Ada'), ('globex', 7, 'Grace');
INSERT INTO invoices VALUES ('acme', 1042, 7, 9900), ('globex', 1042, 7, 150);
