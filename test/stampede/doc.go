// Package stampede tests two promises of the library and of the shield: readers
// in many processes cause one load, and no read is older than an invalidation
// that came before it.
//
// Loads are counted by generation and histories are ordered by a counter, so no
// verdict depends on the clock.
package stampede
