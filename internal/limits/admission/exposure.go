package admission

// Exposure says why namespaces are not protected from each other's use of the backend's
// memory, and what to do about it. It is empty while they are.
func (b *Controller) Exposure() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.exposure
}

// SetExposure sets what Exposure returns, and returns what it was.
func (b *Controller) SetExposure(why string) (before string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, b.exposure = b.exposure, why
	return before
}
