// Package linearizable tests that a client cannot tell that the read cache is there.
//
// Clients of two gateways and one of the backend itself send pipelines of reads and writes to three keys, all of
// them hot, while a fault strikes. Porcupine then looks for one order of all commands that explains every reply,
// and that keeps both real time and the order of each connection. A run also fails if few of its reads were hits.
//
// A seed fixes what each client sends, but not how they interleave. To explore further:
//
//	go test ./test/linearizable -seed 7 -count 20
//
// `make chaos` also builds the gateway with its safeguards taken out, one at a time, and wants these tests to fail.
package linearizable
