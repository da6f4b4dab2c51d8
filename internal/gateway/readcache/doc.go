// Package readcache answers GET and MGET of hot keys from the gateway's memory, and is never stale.
// It belongs to one I/O thread, and knows nothing of sessions or of how names are stored.
//
// Each server has one connection for it, with CLIENT TRACKING on. A server queues a key's
// invalidation before it acknowledges the write. So at the moment when a reply has come on
// that connection, each entry that has not been invalidated is what the server held as it made
// that reply. Hits therefore wait for a barrier, one command for all those of a turn of the loop:
//
//  1. A client's GET arrives, and finds an entry.
//  2. The barrier is sent.
//  3. Any write that was acknowledged before 1 has its invalidation ahead of the barrier's reply.
//  4. That reply comes. If the entry still stands, the client gets it. If not, the GET is sent.
//
// The client's misses go on the same connection, so that all its reads take effect in their
// order. Its other commands must wait until those are answered, since a read may be sent late.
package readcache
