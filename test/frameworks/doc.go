// Package frameworks runs two copies of each real framework at once through one
// gateway, under identical key and queue names. Its tests need the build tag
// "frameworks", and what make test-frameworks installs. Those of Java also need
// the tag "java", and what make test-java builds.
//
// Each folder holds one small app. It finds its server in REDIS_URL and its own
// name in COPY, and prints what it sees; the tests say what that must be. A job's
// result names the copy that queued it and the copy that ran it.
package frameworks
