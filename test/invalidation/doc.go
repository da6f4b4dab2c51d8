// Package invalidation checks that no crash or outage makes real worker processes
// lose an event, whatever its source.
package invalidation
