// Package released checks that today's code finds the data of the released commit,
// d30b4cb, whole. The sample in testdata has every stored format at version 1.
//
// That commit's gateway, library, worker and commands wrote it, on Redis 7.0 with
// sublet.yaml, and the servers were then dumped with loads and events still pending:
//
//	*.redis     each backend's keys and functions as redis-cli commands, without their TTLs
//	outbox.sql  the output of `sublet outbox sql reports`, and the rows that waited
//	check.json  the output of `sublet check --json`, with variables for the addresses
//	init.yaml   the output of `sublet init`, with its secrets replaced
//
// Never change the sample to suit new code. A new version of a format gets a sample beside it.
package released
