// Package chaos runs numbered writes through real gateways while those are killed, frozen and
// reloaded, primaries die, hang and fail over, a Cluster reshards, and namespaces move. Every key
// is hot, and no read may be stale. A second test checks that each fault is felt only by those whom it strikes. Run them with
// `make chaos`. A seed fixes what each actor does, but not how they interleave.
package chaos
