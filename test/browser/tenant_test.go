package browser

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestATenantsPageShowsItsPlanAndState(t *testing.T) {
	w := newWorld(t, fmt.Sprintf(`
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0", token: %q}
backends: {main: "redis://%s"}
apps:
  prod.billing: {password: billing-password, tenants: {secret: billing-secret, plans: {free: {ops: 100}}}}
`, token, redistest.Start(t, redistest.Default(t)).Addr))
	b := newTab(newBrowser(t), t, w.url+"#token="+url.PathEscape(token))
	b.shows("main", "prod.billing")
	b.await(`location.hash = "#/ns/prod.billing.acme"`)
	b.shows("#tenant-settings", "No plan · active")

	request, err := http.NewRequest(http.MethodPut, w.url+"api/v1/tenants/prod.billing.acme", strings.NewReader(`{"plan": "free", "suspended": true}`))
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	must(t, response.Body.Close())
	b.shows("#tenant-settings", "Plan free · suspended")
	b.shows("#tenant-shut", "cannot log in")
	b.shoot("tenant-suspended")
}
