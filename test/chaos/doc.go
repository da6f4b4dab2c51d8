// Package chaos runs numbered writes through real gateways while those are killed and
// frozen, a Cluster fails over and reshards, and namespaces move. Run it with
// `make chaos`. A seed fixes what each actor does, but not how they interleave.
package chaos
