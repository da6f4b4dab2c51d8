package jobs

import (
	"strconv"
)

const (
	tenants = 1000
	value   = "0123456789012345678901234567890123456789012345678901234567890123"
)

// A dataset returns the command that writes its ith key, whose name is the command's second word.
type dataset func(i int) []string

func shop(i int) []string { return shopWrite(prefix, i, value) }

// shopWrite makes one key in ten a hash, and gives four in ten a TTL.
func shopWrite(prefix string, i int, text string) []string {
	stem := prefix + "t:c" + strconv.Itoa(i/10%tenants)
	switch id := strconv.Itoa(i); {
	case i%10 == 0:
		return []string{"HSET", stem + ":cart:" + id, "items", text, "owner", id}
	case i%2 == 0:
		return []string{"SET", stem + ":session:" + id, text, "EX", "86400"}
	default:
		return []string{"SET", stem + ":product:" + id, text}
	}
}

// threeApps has 10,000 tenants and some outside keys. Half of all have a TTL.
func threeApps(i int) []string {
	switch id := strconv.Itoa(i); i % 4 {
	case 0:
		return []string{"SET", "prod:auth:session:" + id, value, "EX", "86400"}
	case 1:
		return []string{"SET", "prod:billing:t:c" + strconv.Itoa(i/4%10_000) + ":invoice:" + id, value, "EX", "86400"}
	case 2:
		return []string{"HSET", "prod:shop:cart:" + id, "items", value}
	default:
		return []string{"SET", "user:" + id, value}
	}
}

// prefixForEach gives every key a prefix of its own, and one in a hundred a TTL.
func prefixForEach(i int) []string {
	word := []byte("aaaaaa")
	for at, n := 0, i; n > 0; at, n = at+1, n/26 {
		word[at] += byte(n % 26)
	}
	command := []string{"SET", "user:" + string(word) + ":cart:1", value, "EX", "86400"}
	if i%100 != 0 {
		return command[:3]
	}
	return command
}
