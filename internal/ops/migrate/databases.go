package migrate

import (
	"fmt"
	"strconv"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// checkDatabases refuses keys in a database that no client could select on the backend.
func (l *load) checkDatabases() error {
	if l.highestDB < keyspace.UsualDatabases {
		return nil
	}
	reply, _ := l.CallAt(l.addresses()[0], "CONFIG", "GET", "databases") // A host may block it, and then gateways give the usual number.
	has, _ := strconv.Atoi(reply.Field("databases").Text)
	if l.highestDB < has {
		return nil
	}
	return fmt.Errorf("some keys are in database %d, and backend %s gives clients only %d databases: raise its `databases`, or use a lower number",
		l.highestDB, l.name, max(has, keyspace.UsualDatabases))
}
