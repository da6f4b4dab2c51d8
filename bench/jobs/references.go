package jobs

import (
	"bytes"
	"io"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A reference is bare work on a site's Redis. It leaves the dataset as it was.
type reference struct {
	name    string
	measure func(*site) time.Duration
}

// scanPass does nothing with the names.
func scanPass() reference {
	return reference{"SCAN pass", func(s *site) time.Duration {
		began := time.Now()
		for scan := new(client.Scan); !scan.Done(); {
			s.Must(scan.Step(s.direct.Conn, 1000, func([]byte) {}))
		}
		return time.Since(began)
	}}
}

// bareKeys is what one tenant's listing would take without a gateway.
func bareKeys() reference {
	return reference{"KEYS", func(s *site) time.Duration {
		began := time.Now()
		s.direct.Do("KEYS", prefix+"t:c0:*")
		return time.Since(began)
	}}
}

// pipelinedDeletes sends a DEL for each key as fast as Redis takes them: they are
// encoded beforehand, and none waits for a reply.
func pipelinedDeletes() reference {
	return reference{"Pipelined DELs", func(s *site) time.Duration {
		var request []byte
		for i := range s.keys {
			request = resp.AppendCommand(request, "DEL", s.data(i)[1])
		}
		want := bytes.Repeat([]byte(":1\r\n"), s.keys)
		replies := make([]byte, len(want))
		conn := s.Connect(s.backend)
		began := time.Now()
		go func() { _, _ = conn.Write(request) }() // If it fails, so does the read.
		_, err := io.ReadFull(conn, replies)
		took := time.Since(began)
		s.Must(err)
		if !bytes.Equal(replies, want) {
			s.Fatal("a DEL did not find its key")
		}
		s.fill()
		return took
	}}
}
