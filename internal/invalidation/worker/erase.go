package worker

import (
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/redis/client"
)

// DropTenant removes a tenant's waiting events, and the dead letters that are about it. Its keys must be gone already.
func DropTenant(conn *client.Conn, rules *rule.Set, tenant string) error {
	if err := dropWaiting(conn, tenant); err != nil {
		return err
	}
	return DeadLetters(conn, func(letters []DeadLetter) error {
		var ids []string
		var kept []DeadLetter
		for _, l := range letters {
			if others, concerned := l.without(rules, tenant); concerned {
				ids = append(ids, l.ID)
				kept = append(kept, others...)
			}
		}
		if ids == nil {
			return nil
		}
		if _, err := storeDeadLetters(conn, kept); err != nil {
			return err
		}
		_, err := Drop(conn, ids)
		return err
	})
}

func dropWaiting(conn *client.Conn, tenant string) error {
	for {
		reply, err := conn.Call("ZRANGE", waitingKey, "["+tenant+"\x00", "("+tenant+"\x01", "BYLEX", "LIMIT", "0", strconv.Itoa(lastPage))
		if err != nil || len(reply.Elems) == 0 {
			return err
		}
		if _, err := conn.Call(waitingCommand(reply.Texts(), "drop")...); err != nil {
			return err
		}
	}
}

// without reports whether a letter is about a tenant. One message may be about several, as when a row
// changes hands, and the others' events then come back as letters of their own. It tries
// every format, since the letter may wait for the right one.
func (l DeadLetter) without(rules *rule.Set, tenant string) (others []DeadLetter, concerned bool) {
	if l.Message == nil {
		return nil, rules.Concerns(tenant, l.Data)
	}
	owned := false
	for _, f := range format.Named() {
		events := slices.DeleteFunc(l.decode(f, rules), func(e source.Event) bool { return e.Flaw != "" })
		others = nil
		for _, e := range events {
			data := string(e.Data)
			owned = owned || len(rules.Tenants(data)) > 0
			if rules.Concerns(tenant, data) {
				concerned = true
			} else {
				others = append(others, DeadLetter{Source: l.Source, Event: l.Event, Type: e.Type, Data: data, Reason: l.Reason})
			}
		}
		if concerned {
			return others, true
		}
	}
	return nil, !owned && (rules.Concerns(tenant, l.Data) || l.Message.mentions(rules, tenant))
}

// mentions looks in each part of a message that no format reads, such as a flattened row.
func (m *Message) mentions(rules *rule.Set, tenant string) bool {
	raw := m.raw()
	parts := []string{string(raw.Key), string(raw.Value)}
	for _, f := range raw.Fields {
		parts = append(parts, string(f.Value))
	}
	return slices.ContainsFunc(parts, func(part string) bool {
		if payload := gjson.Get(part, "payload"); payload.IsObject() { // Kafka Connect's wrapping
			part = payload.Raw
		}
		return part == tenant || slices.Contains(rules.Tenants(part), tenant)
	})
}
