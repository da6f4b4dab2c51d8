package client

import (
	"cmp"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A Scan is a pass over one server's keys, a step at a time. A step may find no keys,
// and a key may come twice. The zero value is at the start of a pass over all keys.
type Scan struct {
	Match string

	cursor string
}

// Done reports whether the pass has ended.
func (s *Scan) Done() bool { return s.cursor == "0" }

// Cursor returns the server's cursor, which is "0" at the start and at the end.
func (s *Scan) Cursor() string { return cmp.Or(s.cursor, "0") }

// Step looks at about count keys. A key is valid only during its visit, which may not use c.
func (s *Scan) Step(c *Conn, count int, visit func(key []byte)) error {
	var refusal error
	err := c.Pipeline(s.AppendStep(nil, count), 1, func(frame []byte) { refusal = s.ReadStep(frame, visit) })
	return cmp.Or(err, refusal)
}

// AppendStep appends the next step's command, for a caller that sends it with others.
func (s *Scan) AppendStep(request []byte, count int) []byte {
	return resp.AppendCommand(request, "SCAN", s.Cursor(), "MATCH", cmp.Or(s.Match, "*"), "COUNT", strconv.Itoa(count))
}

// ReadStep takes the reply to that command. The keys are parts of frame.
func (s *Scan) ReadStep(frame []byte, visit func(key []byte)) error {
	_, page := resp.Elements(frame)
	cursor, page, ok := resp.CutBulk(page)
	if !ok {
		return &ReplyError{"SCAN", resp.Decode(frame).Text}
	}
	s.cursor = string(cursor)
	_, keys := resp.Elements(page)
	for key := range Keys(keys) {
		visit(key)
	}
	return nil
}

// Scan gives visit the keys of all primaries that match a pattern, a step at a time.
// count is asked for the size of each step. visit may use the client.
func (c *Client) Scan(pattern string, count func() int, visit func(keys []string) error) error {
	for _, p := range c.servers.Primaries {
		for scan := (Scan{Match: pattern}); !scan.Done(); {
			var keys []string
			var refusal error
			err := c.exchange(p.Address, scan.AppendStep(nil, count()), 1, func(frame []byte) {
				refusal = scan.ReadStep(frame, func(key []byte) { keys = append(keys, string(key)) })
			})
			if err := cmp.Or(err, refusal); err != nil {
				return err
			}
			if err := visit(keys); err != nil {
				return err
			}
		}
	}
	return nil
}
