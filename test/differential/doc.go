// Package differential tests that a login to the gateway cannot be told from a private Redis.
//
// It sends the same random commands to the gateway and to a private server of the backend's own flavour, and
// compares every reply, the stored data, and the rest of the backend. It knows the gateway only as a client does.
// Every key is hot, and a string is read before and after the commands that name it, for the read cache's sake.
//
// The same commands are then played from inside Lua, written in each of the styles of carrier_test.go. The rules
// have no private server to compare with, so rules_test.go compares what Lua refuses with what the gateway does.
//
// These differences are intended, and are not looked for:
//   - What the command table refuses is not played, nor is a command flagged Alone played inside MULTI.
//   - SCAN's pages and cursors differ, so whole passes are compared.
//   - An error that only the backend finds while queueing comes at EXEC, as EXECABORT.
//   - What docs/scripts.md keeps from scripts is not played from Lua, and only checked to be refused there.
//   - HELLO lists no modules. INFO, CONFIG GET and the CLIENT listings describe the namespace, and are compared in part.
//
// The seed is fixed, so that a failure repeats. To explore further:
//
//	go test ./test/differential -seed 7 -decks 50
//
// A new command needs one line among the templates, and one in normalise_test.go if two private servers can
// disagree on its reply. The generator never sees a server, so its commands can be played by any route.
package differential
