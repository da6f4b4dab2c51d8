// Package cluster tests the gateway in front of real Clusters and Sentinels, while
// slots migrate and primaries fail over.
package cluster
