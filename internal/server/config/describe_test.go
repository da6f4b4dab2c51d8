package config_test

import (
	"crypto/tls"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/server/config"
)

// everySetting needs an entry in each list and map, and each kind of source.
const everySetting = `
admin: {listen: "127.0.0.1:1", token: s3cret}
backends:
  main: "redis+sentinel://user:s3cret@a,b/service?sentinel_password=s3cret"
apps:
  prod.shop:
    password: s3cret
    listen: 127.0.0.1:2
    users: {support: {password: s3cret-too, access: read}}
    needs: {persistence: false}
    shield: [{match: "a:*"}]
    tenants: {secret: s3cret, key: "{tenant}:", plans: {free: {ops: 5}}, overrides: {acme: {password: s3cret}}}
    invalidation:
      token: s3cret-events
      sources:
        - {stream: events, format: debezium}
        - postgres: postgres://user:s3cret@db/shop?sslpassword=s3cret
        - nats: {url: "nats://s3cret@a, nats://user:s3cret@b", stream: shop}
        - kafka: {brokers: ["a:9092"], topics: [shop], sasl: {mechanism: plain, username: s3cret, password: s3cret}}
      rules: [{event: changed, tenant: "{id}", keys: ["a:{id}"], tags: ["b:{id}"]}]
`

func described(t *testing.T, c *config.Config) string {
	text, err := json.Marshal(c.Describe())
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEverySettingIsDescribedAndNoSecret(t *testing.T) {
	hidden := []string{
		// Secrets.
		"Admin.Tokens", "Endpoint.Password", "Sentinel.Password", "App.Passwords", "Tenants.Secret", "Tenants.OtherSecrets", "User.Passwords",
		"SASL.Username", "SASL.Password",
		"App.EventTokens",
		// These follow from other settings, or are not the file's.
		"Config.Directory", "Config.Digests", "Endpoint.Name", "Endpoint.Network", "Address.Network", "Name.Tenant",
		"App.Invalidates", "App.Streams", "Set.Tenanted", "Set.Spelling", "Set.Shared", "Set.AllowUnmatched", "Set.Streams", "Needs.Persistence",
	}
	c, err := config.Parse("sublet.yaml", []byte(everySetting), func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatal(err)
	}
	c.Private = new(config.Private)
	whole := described(t, c)
	if strings.Contains(whole, "s3cret") {
		t.Errorf("a secret is in %s", whole)
	}
	changeEach(t, reflect.ValueOf(c).Elem(), "", hidden, func(field string) {
		if described(t, c) == whole {
			t.Errorf("%s is not in the Description; add it there, or if it is a secret, to this test's list", field)
		}
	})
}

// changeEach changes each setting in v in turn, calls check, and changes it back.
func changeEach(t *testing.T, v reflect.Value, field string, hidden []string, check func(field string)) {
	// What a map or an interface holds can only be replaced by a copy.
	inCopy := func(original reflect.Value, store func(reflect.Value)) {
		changed := reflect.New(original.Type()).Elem()
		changed.Set(original)
		changeEach(t, changed, field, hidden, func(field string) {
			store(changed)
			check(field)
			store(original)
		})
	}
	before := reflect.ValueOf(v.Interface())
	switch kind := v.Kind(); {
	case slices.Contains(hidden, field):
	case kind == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(v.Type()), reflect.StructField.IsExported):
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.IsExported() {
				changeEach(t, v.Field(i), v.Type().Name()+"."+f.Name, hidden, check)
			}
		}
	case kind == reflect.Interface:
		inCopy(v.Elem(), v.Set)
	case kind == reflect.Map && v.Len() > 0:
		key := v.MapKeys()[0]
		inCopy(v.MapIndex(key), func(entry reflect.Value) { v.SetMapIndex(key, entry) })
	case kind == reflect.Pointer && !v.IsNil() && v.Type() != reflect.TypeFor[*tls.Config]():
		changeEach(t, v.Elem(), field, hidden, check)
	case kind == reflect.Slice && v.Len() > 0 && v.Type().Elem().Kind() != reflect.String:
		for i := range v.Len() {
			changeEach(t, v.Index(i), field, hidden, check)
		}
	default:
		change(t, v, field)
		check(field)
		v.Set(before)
	}
}

func change(t *testing.T, v reflect.Value, field string) {
	switch kind := v.Kind(); {
	case !v.IsZero():
		v.SetZero()
	case kind == reflect.String:
		v.SetString("changed")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(1)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	default:
		t.Errorf("give %s a value in everySetting", field)
	}
}
