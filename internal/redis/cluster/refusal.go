package cluster

import (
	"bytes"
	"strings"
)

// A Refusal is a reply by which a node says that it has not run a command, and that
// it or another will if asked again.
type Refusal uint8

// The refusals.
const (
	None  Refusal = iota
	Moved         // the slot is another node's
	Ask           // the slot is migrating, and the keys are not here
	Later         // the keys are on two nodes, or a failover is under way
)

// Refused reads the first line of a reply. For Moved and Ask it gives the address as
// the node spelled it. A script can return the same words, so never trust that
// address unless it is known otherwise.
func Refused(reply []byte) (kind Refusal, address string) {
	if len(reply) == 0 || reply[0] != '-' {
		return None, ""
	}
	first, _, _ := bytes.Cut(reply[1:min(len(reply), 512)], []byte("\r\n"))
	text := strings.TrimPrefix(string(first), "EXECABORT Transaction discarded because of: ")
	switch words := strings.Split(text, " "); {
	case len(words) == 3 && words[0] == "MOVED":
		return Moved, words[2]
	case len(words) == 3 && words[0] == "ASK":
		return Ask, words[2]
	}
	switch text {
	case "TRYAGAIN Multiple keys request during rehashing of slot",
		"CLUSTERDOWN The cluster is down", "CLUSTERDOWN Hash slot not served", "CLUSTERDOWN The cluster is down and only accepts read commands",
		"READONLY You can't write against a read only replica.",
		"UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)":
		return Later, ""
	}
	return None, ""
}
