package migrate

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sublet/sublet/internal/redis/client"
)

// connect opens both endpoints of an adoption, and begins to watch them.
func (a *adopter) connect(ctx context.Context) error {
	if a.Take { // A server that is full would evict for a second connection.
		a.Close()
	}
	if err := a.connectSource(ctx); err != nil {
		return fmt.Errorf("connect to the source: %w", err)
	}
	if err := a.beginGuard(ctx); err != nil {
		return err
	}
	to, err := a.connectTarget(ctx)
	if err != nil {
		return err
	}
	from, err := backendEndpoint("the source", a.source, a.guard)
	if err != nil {
		return err
	}
	a.copier = newCopier(from, to, func() error { return context.Cause(ctx) })
	a.draft = a.draftOf
	return nil
}

func (a *adopter) connectSource(ctx context.Context) (err error) {
	if a.source, err = a.dial(ctx, a.Source); err != nil {
		return err
	}
	if a.sourceIDs, err = identify(a.source); err != nil {
		return err
	}
	for _, b := range a.backends {
		if a.SourceDB == 0 && b.is(a.sourceIDs) {
			a.shared = append(a.shared, b.name)
		}
	}
	return nil
}

// dial returns a client that works in the source's database.
func (a *adopter) dial(ctx context.Context, endpoint client.Endpoint) (*client.Client, error) {
	c, err := client.Connect(ctx, endpoint, a.settings.Timeout)
	if err != nil || a.SourceDB == 0 {
		return c, err
	}
	if c.Servers().Cluster {
		return nil, errors.New("it is a Cluster, which has only database 0")
	}
	c.Connected = func() error {
		_, err := c.CallAt(c.Servers().Primaries[0].Address, "SELECT", strconv.Itoa(a.SourceDB))
		return err
	}
	return c, nil
}

// beginGuard comes before the first look at a key, since on a server that is full even that costs keys.
func (a *adopter) beginGuard(ctx context.Context) (err error) {
	if a.home, err = a.backend(a.Home()); err != nil {
		return err
	}
	if a.Take {
		return a.beginRenames(ctx)
	}
	for _, p := range a.source.Servers().Primaries {
		a.guard.add("the source", a.source, p.Address)
	}
	for _, address := range a.home.primariesOf(a.policy.Space(a.name, a.home.Servers().Cluster)) {
		a.guard.add("backend "+a.home.name, a.home.Client, address)
	}
	return a.guard.begin(workingRoom)
}

// connectTarget returns an endpoint that takes the namespace's names, or stored ones if the adoption is direct.
func (a *adopter) connectTarget(ctx context.Context) (*endpoint, error) {
	if a.Follow {
		if err := a.checkFollowable(); err != nil {
			return nil, err
		}
	}
	if a.direct() {
		if err := a.checkNames(a.home); err != nil {
			return nil, err
		}
		return backendEndpoint("backend "+a.home.name, a.home.Client, a.guard)
	}
	conn, err := a.Open(ctx, a.name)
	if err == nil {
		_, err = conn.Call("SELECT", strconv.Itoa(a.DB))
	}
	if err != nil {
		return nil, err
	}
	return operatorEndpoint(a.name.String(), conn, a.guard)
}
