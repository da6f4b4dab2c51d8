// Package browser tests the dashboard in Chromium, against the real program. It is
// a module of its own, so that the project does not depend on chromedp.
//
// With SUBLET_SCREENSHOTS set to a directory, the tests save what they see there.
package browser
