package admission

// lightPart is the part of what is left of a reserve that one namespace may have borrowed.
// Those who write hard so shut themselves out, and however many they are, some is left.
const lightPart = 8

// A credit is the room at one level, and the bytes that have been set against it.
type credit struct {
	room    int64 // this gateway's share
	reserve int64 // beyond room, for those who write little
	capped  bool  // without it, there is no bound
	// Bytes move down this list, and are dropped when a grant has counted them.
	open, done, sent int64
}

func (c *credit) used() int64          { return c.open + c.done + c.sent }
func (c *credit) left() int64          { return c.room + c.reserve - c.used() }
func (c *credit) fits(size int64) bool { return !c.capped || c.used()+size <= c.room }
func (c *credit) low() bool            { return c.capped && 2*c.used() > c.room }
func (c *credit) send()                { c.sent, c.done = c.sent+c.done, 0 }

// lends reports whether the reserve is open to a namespace that has so much unmeasured.
func (c *credit) lends(unmeasured int64) bool { return unmeasured <= c.left()/lightPart }

// exceeds reports whether a write would not fit even once all others have been measured.
func (c *credit) exceeds(size int64) bool { return c.capped && size > c.room }

// overdrawn returns how much has been admitted beyond the room and the reserve.
func (c *credit) overdrawn() int64 {
	if !c.capped {
		return 0
	}
	return max(-c.left(), 0)
}

const (
	// maxRuns is the most commands of unknown cost that a namespace runs between two measurements.
	maxRuns = 16384
	// Until a kind has been measured, each is taken to need unknownRun, and at most firstRuns go at once.
	unknownRun = 8 << 20
	firstRuns  = 16
)

// runs paces a namespace's commands of unknown cost. They are priced at what the last
// were seen to take, and the window of those that may be unmeasured opens as they are.
type runs struct {
	open, done, sent int64
	priced           int64 // the part of credit.done that is their price
	price, window    int64
	kinds            uint64
}

func (ctl *Controller) firstWindow() int64 {
	if !ctl.backend.capped {
		return firstRuns
	}
	return min(max(ctl.backend.left()/unknownRun, 1), firstRuns)
}

func (r *runs) allow(more int64) bool {
	running := r.open + r.done + r.sent
	return more == 0 || running == 0 || running+more <= r.window
}

// learn takes what each of the reported runs was seen to cost. The price falls
// slowly, since a round's runs seem free if the round before saw their growth.
func (r *runs) learn(cost int64) {
	if r.sent > 0 {
		r.price = max(cost, r.price*7/8)
		r.window = min(max(r.window, 4*r.sent), maxRuns)
		r.sent = 0
	}
}
