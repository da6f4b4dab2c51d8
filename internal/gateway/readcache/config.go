package readcache

// The defaults of a Config.
const (
	DefaultBytes    = 64 << 20
	DefaultMinReads = 32
)

// A Config sizes a cache.
type Config struct {
	// Bytes bounds its keys and values. With 0 it holds none.
	Bytes int64
	// MinReads is about how many reads within a few seconds make a key hot. With 1, every key is.
	MinReads int
}
