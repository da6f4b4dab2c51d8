package placement

import (
	"slices"
	"time"
)

// acks are the gateways that are connected to the source, by id.
type acks map[string]*gateway

type gateway struct {
	from        string
	answer      answer
	connections []connection
}

type connection struct{ server, id string }

func (r acks) ready() bool {
	for _, g := range r {
		if g.answer != ready {
			return false
		}
	}
	return true
}

// await reads the acks until all are ready for the current step, or patience has run out.
func (m *Move) await(patience, every time.Duration) (acks, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(every) {
		last, gateways := time.Now().After(deadline), acks{}
		for _, p := range m.source.Servers().Primaries {
			if err := m.readAcks(p.Address, gateways); err != nil {
				return nil, err
			}
		}
		if last || gateways.ready() {
			return gateways, nil
		}
		// A gateway that has not read a lost step restores the one before, and would seem silent.
		if err := put(Through(m.source), m.name, m.Record); err != nil {
			return nil, err
		}
	}
}

// readAcks adds the gateways that are connected to one server.
func (m *Move) readAcks(server string, gateways acks) error {
	list, err := m.source.ClientsAt(server)
	if err != nil {
		return err
	}
	for _, c := range list {
		id, answers, ours := parseName(c.Name)
		if !ours {
			continue
		}
		if gateways[id] == nil {
			gateways[id] = &gateway{from: c.Address}
		}
		g := gateways[id]
		g.connections = append(g.connections, connection{server, c.ID})
		g.answer = max(g.answer, answerTo(m.Record, answers))
	}
	return nil
}

// cutOff kills the connections of the gateways that are not ready. A frozen one may
// also have some to a replica that was a primary, and could be again when it wakes.
func (m *Move) cutOff(gateways acks) error {
	replicas := m.source.Servers().Replicas
	for _, replica := range replicas {
		_ = m.readAcks(replica, gateways) // One that is down has no connections.
	}
	for _, g := range gateways {
		if g.answer == ready {
			continue
		}
		for _, c := range g.connections {
			if _, err := m.source.CallAt(c.server, "CLIENT", "KILL", "ID", c.id); err != nil && !slices.Contains(replicas, c.server) {
				return err
			}
		}
	}
	return nil
}
