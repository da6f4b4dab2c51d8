package share

// floorPart is the part of an equal share that is kept for each app, whether it uses it or
// not. So those who cannot be evicted leave at most a quarter of the memory idle.
const floorPart = 4

// A Server is the memory of one server, apart from what its apps hold.
type Server struct {
	MaxMemory int64
	// Evicts means that the server has an eviction policy of its own.
	Evicts bool
	// Overhead is the memory that is not keys. Buffers is the part of it that comes and goes with clients.
	Overhead, Buffers int64
	// Outside is the keys of no app. Its fixed part is what the server cannot evict either.
	Outside Claim
	// Kept is what the apps held before their room shrank. Within their equal shares they
	// keep it, or else an outside writer would take whatever they gave up, until they had nothing.
	Kept int64
	// Partial means that the apps have not been measured to the end, so that some of Outside may be theirs.
	Partial bool
}

// An Allotment is what an app may hold on a server.
type Allotment struct {
	Ceilings
	// Fixed bounds what cannot be evicted, and FixedTotal the app's sum of that, so that the other apps' floors stay free.
	Fixed      Ceilings
	FixedTotal int64
}

// Size returns the memory that the apps share with the outside keys that the server can evict.
func (s *Server) Size() int64 { return max(s.MaxMemory-s.Overhead-s.Outside.Fixed, 0) }

// Marks apply to Size.
func (s *Server) Marks() Marks { return ServerMarks(s.Size()) }

// Top returns how far the server may be filled by apps that are within their equal shares.
func (s *Server) Top() int64 {
	if s.Evicts { // Here a wrong estimate costs keys, and not just a write.
		return max(s.Marks().Firm, s.Kept)
	}
	return max(s.Marks().Hard, s.Kept)
}

// EqualShare returns the share of each of some apps. The outside keys are one more claimant.
func (s *Server) EqualShare(apps int) int64 {
	usable, n := ServerMarks(s.MaxMemory-s.Overhead+s.Buffers).Soft, int64(max(apps, 1))
	if s.Partial {
		return usable / n
	}
	return max(usable/(n+1), (usable-s.Outside.Size)/n)
}

// Floor returns what each of some apps can have, whatever the others write.
func (s *Server) Floor(apps int) int64 {
	return min(s.EqualShare(apps), s.Marks().Soft/int64(max(apps, 1))) / floorPart
}

// Residents counts the apps that live on the server.
func Residents(apps []App) (n int) {
	for i := range apps {
		if !apps[i].Absent {
			n++
		}
	}
	return n
}

// Divide returns each app's allotment.
//
// Past the soft mark, the apps that hold most give way, down to one level. That level is
// below an equal share only if the server is full up to Top, and never below the floor.
// Outside keys above the level stay where they are: the server evicts them, if it can.
func (s *Server) Divide(apps []App) []Allotment {
	marks, residents := s.Marks(), Residents(apps)
	equal, floor := s.EqualShare(residents), s.Floor(residents)

	reserved, allReserved := make([]int64, len(apps)), int64(0)
	for i := range apps {
		reserved[i] = max(apps[i].floor(floor), apps[i].Total().Fixed)
		allReserved += reserved[i]
	}
	allotments := make([]Allotment, len(apps))
	claims := make([]Claim, len(apps), len(apps)+1)
	for i := range apps {
		others, total := allReserved-reserved[i], apps[i].Total()
		most := max(marks.Soft-others, min(equal, s.Top()-others), floor)
		allotments[i].FixedTotal = most
		claims[i] = Claim{total.Size, max(total.Fixed, min(apps[i].entitled(floorPart*floor), most))}
	}
	claims = append(claims, Claim{Size: s.Outside.Size - s.Outside.Fixed})
	share := min(equalLevel(claims, marks.Soft), level(claims, marks.squeeze()))
	share = max(share, min(equal, level(claims, s.Top())), floor)
	if s.Partial {
		share = max(share, equal)
	}

	for i := range apps {
		allotments[i].divide(&apps[i], share, marks)
	}
	return allotments
}

func (a *App) floor(common int64) int64 {
	switch {
	case a.Absent:
		return 0
	case a.Limit > 0:
		return min(a.Limit, common)
	}
	return common
}

func (t *Allotment) divide(app *App, share int64, marks Marks) {
	t.Ceilings, t.Fixed = NoCeilings(), Ceilings{Own: t.FixedTotal, Tenant: Unbounded}
	if app.Each != nil {
		t.Fixed = app.fixedPart().Within(t.FixedTotal)
	}
	if share == Unbounded {
		return
	}
	soft := max(share, t.FixedTotal)
	margin := float64(marks.Firm-marks.Soft) / float64(marks.Soft+1)
	t.Ceilings = app.split(share, Marks{Soft: soft, Firm: soft + int64(float64(share)*margin)})
}

// Crowded reports whether the server, with so much used, is near evicting the apps' keys itself: outside
// keys hold so much more than their share that the apps can fill it within theirs.
func (s *Server) Crowded(apps int, used int64) bool {
	m := s.Marks()
	return used > ServerMarks(s.MaxMemory).Soft && s.Outside.Size-s.Outside.Fixed-s.EqualShare(apps) > m.Hard-m.Soft
}

// Filled reports whether outside keys that cannot be evicted leave the apps too little room to keep any floor free.
func (s *Server) Filled(apps int, used int64) bool {
	tiny := s.Size() < (s.MaxMemory-ServerMarks(s.MaxMemory).Hard)/2
	return s.Outside.Fixed > s.EqualShare(apps) && (tiny || s.MaxMemory-used < s.MaxMemory/128)
}
