//go:build !linux

package client

// whileDeaf does nothing: only on Linux is waiting known to save anything.
func (c *Conn) whileDeaf(int, func()) {}
