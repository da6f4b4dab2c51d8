// Package sublet is a read-through cache on Redis for apps with many tenants.
//
// A [Cache] is bound to its loader, and takes the tenant from the context. It
// rules out three faults of hand-written cache-aside code:
//
//   - A key cannot lack its tenant: without one, every call is an error.
//   - A key is loaded once across all processes, and a hot one is refreshed in
//     the background before it expires.
//   - A slow load cannot overtake an invalidation: a Get that starts after one has
//     returned never sees an older load.
//
// There is no Set and no raw client, because both would get round those
// guarantees. To change a value, write to your database and then invalidate.
//
// The cache works through a sublet gateway, or straight on Redis 7 or Valkey
// with the same keys.
package sublet
