package peers

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"errors"
	"io"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

const (
	// maxMessage bounds what the backend must hold for a subscriber, and maxText what that unpacks to.
	maxMessage = 512 << 10
	maxText    = 16 << 20
	packFrom   = 2 << 10
	packed     = 'z' // starts a packed message, as { does a plain one
)

// sharedChannel is where all peers listen. The 1 is the version of the messages, and of what they carry.
func sharedChannel() string { return keyspace.Record("watch", "1") }

// ownChannel is where one process gets its answers.
func ownChannel(id string) string { return sharedChannel() + ":" + id }

// A message with nothing but From and Peer says that its sender lives.
type message struct {
	From    string `json:"from"`
	Peer    *Peer  `json:"member,omitempty"` // nil from a process that only asks
	Leaving bool   `json:"leaving,omitempty"`

	Serial   uint64          `json:"serial,omitempty"` // the asker's, in both directions
	Question json.RawMessage `json:"question,omitempty"`
	Topic    string          `json:"topic,omitempty"` // of a question that is a Topic's
	Answers  bool            `json:"answers,omitempty"`
	Answer   json.RawMessage `json:"answer,omitempty"`
	Knows    []Peer          `json:"knows,omitempty"`
}

func (g *Group) encode(m *message) (string, error) {
	m.From = g.self.ID
	if g.answer != nil {
		m.Peer, m.Leaving = &g.self, g.leaving.Load()
	}
	text, err := json.Marshal(m)
	if err != nil || len(text) < packFrom {
		return string(text), err
	}
	out := bytes.NewBuffer([]byte{packed})
	packer, _ := flate.NewWriter(out, flate.BestSpeed)
	_, _ = packer.Write(text)
	_ = packer.Close()
	if out.Len() > maxMessage || len(text) > maxText {
		return "", errors.New("the message is too large")
	}
	return out.String(), nil
}

func decode(text []byte) (*message, error) {
	if len(text) > 0 && text[0] == packed {
		var err error
		if text, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(text[1:])), maxText)); err != nil {
			return nil, err
		}
	}
	m := new(message)
	return m, json.Unmarshal(text, m)
}
