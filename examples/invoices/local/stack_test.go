package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	_ "github.com/sublet/sublet/internal/cli" // so that a change to the program voids cached results
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestExample(t *testing.T) {
	var servers []string
	t.Run("use", func(t *testing.T) {
		s := startStack(t, "127.0.0.1:0")
		servers = []string{s.apiURL, s.databaseURL}
		use(t, s.apiURL, s.databaseURL)
	})
	for _, server := range servers {
		parsed, _ := url.Parse(server)
		if conn, err := net.Dial("tcp", parsed.Host); err == nil {
			conn.Close()
			t.Errorf("%s still listens", parsed.Host)
		}
	}
}

func use(t *testing.T, apiURL, databaseURL string) {
	call := func(tenant, method, id, body string) string {
		request, _ := http.NewRequestWithContext(t.Context(), method, apiURL+"/invoices/"+id, strings.NewReader(body))
		request.Header.Set("Authorization", "Bearer "+tenant+"-token")
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body)
		return fmt.Sprintf("%d %s", reply.StatusCode, text)
	}
	want := func(got, part string) {
		t.Helper()
		if !strings.Contains(got, part) {
			t.Fatalf("got %q, want %q", got, part)
		}
	}
	await := func(id, part string) {
		t.Helper()
		redistest.Eventually(t, part, func() bool { return strings.Contains(call("acme", "GET", id, ""), part) })
	}

	acme, globex := call("acme", "GET", "1042", ""), call("globex", "GET", "1042", "")
	want(acme, `"customer":"Ada","cents":9900`)
	want(globex, `"customer":"Grace","cents":150`)
	want(call("acme", "GET", "1042", ""), acme)

	want(call("acme", "PUT", "1042", `{"customer_id": 7, "cents": 500}`), "204 ")
	await("1042", `"cents":500`)
	pgtest.Exec(t, databaseURL, "UPDATE customers SET name = 'Ada L.' WHERE tenant_id = 'acme'")
	await("1042", `"customer":"Ada L."`)
	want(call("acme", "DELETE", "1042", ""), "204 ")
	await("1042", "404 no such invoice")

	const large = "9007199254740993" // A float64 cannot hold it.
	want(call("acme", "GET", large, ""), "404 ")
	want(call("acme", "PUT", large, `{"customer_id": 7, "cents": 1}`), "204 ")
	await(large, `"id":`+large)

	want(call("globex", "GET", "1042", ""), globex) // It was never loaded again.
	want(call("globex", "DELETE", large, ""), "404 ")
	want(call("initech", "GET", "1042", ""), "403 ")
	want(call("acme", "PUT", "1", `{"customer_id": 8, "cents": 1}`), "400 no such customer")
	want(call("acme", "PUT", "1", `{}`), "400 the body")
	want(call("acme", "GET", "x", ""), "400 ")
}
