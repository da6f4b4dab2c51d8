listen: unix:${STATE_DIR}/gateway.sock
private:
  dir: ${STATE_DIR}/redis

apps:
  dev.billing:
    password: ${BILLING_PASSWORD}
    tenants:
      secret: ${BILLING_TENANT_SECRET}
    invalidation:
      sources:
        - postgres: ${DATABASE_URL}
      rules:
        # The API writes these, in store.go.
        - {event: "invoice.*", tenant: "{tenantId}", keys: ["invoice:{invoiceId}"]}
        # The trigger from `sublet outbox sql customers` writes these, whoever changes the table.
        - {event: customers.changed, tenant: "{tenant_id}", tags: ["customer:{id}"]}
