package upstream

import "github.com/sublet/sublet/internal/redis/resp"

// maxLoaded bounds the scripts that a connection remembers having loaded.
const maxLoaded = 50_000

type preload struct {
	digest [40]byte
	text   []byte
}

// needs reports whether a script has to be loaded, and takes it that it then is. A
// connection ends with the server's process, and so with its scripts.
func (c *Conn) needs(digest [40]byte) bool {
	if c.scripts[digest] {
		return false
	}
	if c.scripts == nil || len(c.scripts) > maxLoaded {
		c.scripts = map[[40]byte]bool{}
	}
	c.scripts[digest] = true
	return true
}

// Preload has the server load a script before the next command, unless it has on this connection.
func (c *Conn) Preload(digest [40]byte, text []byte) {
	if c.multi != nil {
		c.multi.preload = &preload{digest, text}
	} else if c.needs(digest) {
		c.SendOne(&loading{c}, resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), text))
	}
}

type loading struct{ conn *Conn }

func (*loading) Unanswered(Fault) {}

func (r *loading) Reply(part []byte, _ bool) {
	if resp.IsError(part) {
		r.conn.ForgetScripts()
	}
}

// ForgetScripts has Preload load every script again.
func (c *Conn) ForgetScripts() {
	clear(c.scripts)
	if c.multi != nil {
		for _, nc := range c.multi.nodeConns {
			clear(nc.conn.scripts)
		}
	}
}
