// Package config turns sublet.yaml into checked settings, or into one error
// that gives the line and the cause and never repeats a secret. It opens no
// socket.
//
// Each mapping of the file has one function, holding a table from field name to
// reader (see fields). A new setting is a struct field and a row in that table.
package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/readcache"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
)

const (
	// Version is the newest file format that this build reads.
	Version = 1
	// DefaultListen is where clients connect unless the file says otherwise.
	DefaultListen = "127.0.0.1:6380"
	// DefaultBackend holds the apps that name no backend. The private Redis
	// has this name too.
	DefaultBackend = "main"

	defaultDrain      = 10 * time.Second
	defaultPrivateDir = "sublet-data"
	defaultMaxMemory  = 1 << 30

	maxFileSize  = 4 << 20
	maxLoops     = 256
	maxMinReads  = 1_000_000
	minReadCache = 1 << 20
	minBuffers   = 1 << 20
	// An empty Redis uses a few megabytes, and refuses every write below that.
	minMaxMemory = 16 << 20
)

// Config is a checked configuration. Its defaults are filled in, its paths are
// absolute and its certificates are loaded.
type Config struct {
	Listen    Address
	TLS       *tls.Config // for Listen; nil is plain text
	Admin     Admin
	Audit     Audit
	Backends  map[string]client.Endpoint // empty exactly when Private is set
	Private   *Private
	Apps      []App // in the file's order
	Directory *settings.Directory
	Loops     int
	Timeouts  Timeouts
	Buffers   int64
	ReadCache readcache.Config
	Digests   Digests
	StateDir  string // as written; see StateDirs
}

// Admin describes the HTTP listener. There is none if Listen is zero.
type Admin struct {
	Listen Address
	Tokens []string    // any one is accepted
	TLS    *tls.Config // nil is plain HTTP
}

// Audit says where audit lines go: to File, or if that is empty to the log.
type Audit struct {
	File string
}

// Private describes the Redis that the gateway runs for itself.
type Private struct {
	Dir       string
	MaxMemory int64
	Events    string // its notify-keyspace-events
}

// Timeouts bounds how long the gateway waits.
type Timeouts struct {
	Login, Backend, Drain time.Duration
}

// Load reads and checks the file at path, taking ${NAME} from the process's
// environment. Every error is an *Error.
func Load(path string) (*Config, error) {
	text, err := readBounded(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &Error{File: path, Cause: "no such file; write one with `sublet init ENV.APP`, or name another with --config"}
	}
	if err != nil {
		return nil, &Error{File: path, Cause: err.Error()}
	}
	return Parse(path, text, os.LookupEnv)
}

// Parse checks text as though it were the file at path, taking ${NAME} from env.
func Parse(path string, text []byte, env func(string) (string, bool)) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, &Error{File: path, Cause: err.Error()}
	}
	doc := &document{file: path, dir: dir, env: env, secrets: map[string]string{}, budget: expansionBudget, listeners: map[Address]string{}}
	root, err := doc.parse(text)
	if err != nil {
		return nil, err
	}
	c, err := root.config()
	if err != nil {
		return nil, err
	}
	c.Digests = root.digests(c)
	return c, nil
}

func (v value) config() (*Config, error) {
	// A newer file has fields that are unknown here, so its version comes first.
	if err := v.checkVersion(); err != nil {
		return nil, err
	}
	c := &Config{
		Loops:     1,
		Buffers:   gateway.DefaultBufferLimit,
		ReadCache: readcache.Config{Bytes: readcache.DefaultBytes, MinReads: readcache.DefaultMinReads},
		Timeouts:  Timeouts{Login: gateway.DefaultLoginTimeout, Backend: gateway.DefaultBackendTimeout, Drain: defaultDrain},
	}
	var listen, serverTLS, admin, backends, private, apps value
	err := v.fields(fields{
		"version":   func(value) error { return nil },
		"listen":    later(&listen),
		"tls":       later(&serverTLS),
		"admin":     later(&admin),
		"backends":  later(&backends),
		"private":   later(&private),
		"apps":      later(&apps),
		"loops":     into(&c.Loops, between(1, maxLoops)),
		"buffers":   into(&c.Buffers, sizeFrom(minBuffers)),
		"timeouts":  c.Timeouts.read,
		"state_dir": into(&c.StateDir, value.filePath),
		"audit":     c.Audit.read,

		"read_cache":           into(&c.ReadCache.Bytes, value.readCacheSize),
		"read_cache_min_reads": into(&c.ReadCache.MinReads, between(1, maxMinReads)),
	}, "apps")
	if err != nil {
		return nil, err
	}
	// Each of these is checked against the ones before it.
	if err := c.readListen(v, listen, serverTLS); err != nil {
		return nil, err
	}
	if err := c.Admin.read(admin); err != nil {
		return nil, err
	}
	if err := c.readStorage(v, backends, private); err != nil {
		return nil, err
	}
	if err := c.readApps(apps); err != nil {
		return nil, err
	}
	return c, nil
}

func (v value) readCacheSize() (int64, error) {
	size, err := sizeFrom(0)(v)
	if err != nil || (size > 0 && size < minReadCache) {
		return 0, v.errorf("must be a size of at least 1mb, such as 64mb, or 0 to turn the cache off")
	}
	return size, nil
}

func (v value) checkVersion() error {
	return v.entries(func(name string, entry value) error {
		if name != "version" {
			return nil
		}
		n, err := entry.integer()
		if err != nil || n < 1 {
			return entry.errorf("must be %d", Version)
		}
		if n > Version {
			return entry.errorf("this file is version %d, and this sublet reads only version %d; upgrade sublet", n, Version)
		}
		return nil
	})
}

func (c *Config) readListen(root, listen, serverTLS value) (err error) {
	if listen.present() {
		if c.Listen, err = listen.listener(); err != nil {
			return err
		}
	} else {
		c.Listen = Address{Network: "tcp", Address: DefaultListen}
		root.doc.listeners[c.Listen] = "listen"
	}
	c.TLS, err = serverTLS.serverTLS(c.Listen)
	return err
}

func (a *Admin) read(v value) error {
	if !v.present() {
		return nil
	}
	var serverTLS value
	err := v.fields(fields{
		"listen": into(&a.Listen, value.listener),
		"token":  into(&a.Tokens, value.passwords),
		"tls":    later(&serverTLS),
	}, "listen")
	if err != nil {
		return err
	}
	a.TLS, err = serverTLS.serverTLS(a.Listen)
	return err
}

func (a *Audit) read(v value) error {
	return v.fields(fields{"file": into(&a.File, value.filePath)}, "file")
}

func (t *Timeouts) read(v value) error {
	return v.fields(fields{
		"login":   into(&t.Login, value.duration),
		"backend": into(&t.Backend, value.duration),
		"drain":   into(&t.Drain, value.duration),
	})
}

// readStorage settles where the data lives: in the backends, or else in a
// private Redis.
func (c *Config) readStorage(root, backends, private value) (err error) {
	if backends.present() {
		if c.Backends, err = backends.backends(); err != nil {
			return err
		}
	}
	if len(c.Backends) > 0 {
		if private.present() {
			return private.errorf("has no effect beside backends; remove one of the two")
		}
		return nil
	}
	c.Private = &Private{Dir: root.doc.resolve(defaultPrivateDir), MaxMemory: defaultMaxMemory}
	if !private.present() {
		return nil
	}
	return private.fields(fields{
		"dir":                    into(&c.Private.Dir, value.filePath),
		"maxmemory":              into(&c.Private.MaxMemory, sizeFrom(minMaxMemory)),
		"notify_keyspace_events": into(&c.Private.Events, value.events),
	})
}

func (v value) events() (string, error) {
	const classes = "AKEg$lshzxetdmn" // Those that every supported server has.
	text, err := v.text()
	if err == nil && strings.Trim(text, classes) != "" {
		err = v.errorf("must be letters of %s, such as Ex for expiries", classes)
	}
	return text, err
}

// readBounded reads a file that ought to be small. Its errors leave out the path.
func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	return text, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
