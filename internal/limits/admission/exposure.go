package admission

// Exposure says why namespaces are not protected from each other's use of the backend's
// memory, and what to do about it. It is empty while they are.
func (ctl *Controller) Exposure() string {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	return ctl.exposure
}

// SetExposure sets what Exposure returns, and returns what it was.
func (ctl *Controller) SetExposure(why string) (before string) {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	before, ctl.exposure = ctl.exposure, why
	return before
}
