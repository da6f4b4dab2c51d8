// Package limits tests limits and fair shares from outside, through gateways on
// real servers.
package limits
