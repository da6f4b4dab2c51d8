// Package differential tests that a login to the gateway cannot be told from a private Redis.
//
// It sends the same random commands to the gateway and to a private server of the backend's own flavour, and
// compares every reply, the stored data, and the rest of the backend. It knows the gateway only as a client does.
//
// The seed is fixed, so that a failure repeats. To explore further:
//
//	go test ./test/differential -seed 7 -decks 50
//
// A new command needs one line in templates_test.go, and one in normalise_test.go if two private servers can
// disagree on its reply.
package differential
