// Package migrate copies a namespace's keys between servers: to another backend while
// it is in use, or in from outside. Package placement decides when gateways pause and
// switch; this one knows no client connections.
//
// A copier takes keys from one endpoint to another, and compares them. A mirror uses it to
// keep a whole namespace in step, and a mover takes the mirror through a move:
//
//	follow > copy > compare all > catch up > close > catch up > pause > catch up > commit
//	  ^                              ^--------- busy, or too slow ----------'
//	  '-- a lost connection, a flush or a change of shape
//
// Before anything is written, a load says whether the keys fit, by the arithmetic that serve
// uses. Then a guard sizes each exchange by the room that is left, or stops the job.
//
// A backup reads with the same endpoints, into records (backup.go). A restore decodes those once
// to check them (restore.go), and again to give them to the copier's writers (restorewrite.go).
//
// Nothing is kept but the placement record, so resuming is the same fresh pass.
package migrate
