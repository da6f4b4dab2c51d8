// Package binary tests the built sublet program from outside, as an operator
// meets it: through arguments, files, signals, sockets and logs.
package binary
