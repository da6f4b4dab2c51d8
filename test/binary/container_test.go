//go:build unix

package binary_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/sublet/sublet/test/harness/proctest"
)

// These tests need no container engine. A directory stands for the container's root.

// instruction returns the arguments of the last such instruction in the Dockerfile.
func instruction(s *site, name string) string {
	text, err := os.ReadFile("../../Dockerfile")
	s.must(err)
	found := regexp.MustCompile(`(?m)^`+name+` (.*)$`).FindAllSubmatch(text, -1)
	if found == nil {
		s.t.Fatalf("the Dockerfile has no %s", name)
	}
	return string(found[len(found)-1][1])
}

type httpProbe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

type container struct {
	Ports []struct {
		Name   string
		Number string `yaml:"containerPort"`
	}
	Liveness  httpProbe `yaml:"livenessProbe"`
	Readiness httpProbe `yaml:"readinessProbe"`
	Mounts    []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

// kubernetesExample returns the example's config and its container.
func kubernetesExample(s *site) (config string, c container) {
	text, err := os.ReadFile("../../deploy/kubernetes/sublet.yaml")
	s.must(err)
	var all struct {
		Data map[string]string
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	for object := range bytes.SplitSeq(text, []byte("\n---\n")) {
		s.must(yaml.Unmarshal(object, &all))
	}
	return all.Data["sublet.yaml"], all.Spec.Template.Spec.Containers[0]
}

func TestTheImagesCommandServesTheKubernetesExample(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, _ := backend(t)
	config, pod := kubernetesExample(s)
	mounts, ports := map[string]string{}, map[string]string{}
	for _, m := range pod.Mounts {
		mounts[m.Name] = m.Path
		s.must(os.MkdirAll(s.path(m.Path), 0o700))
		config = strings.ReplaceAll(config, m.Path, s.path(m.Path))
	}
	for _, port := range pod.Ports {
		ports[port.Name] = "0.0.0.0:" + port.Number
		contains(t, instruction(s, "EXPOSE"), port.Number)
	}
	contains(t, config, "\n  listen: "+ports[pod.Liveness.HTTPGet.Port])
	contains(t, config, "\n  listen: "+ports[pod.Readiness.HTTPGet.Port])
	contains(t, "\n"+config, "\nlisten: "+ports["redis"])
	equal(t, instruction(s, "WORKDIR"), mounts["config"])
	equal(t, instruction(s, "USER"), "65532:65532")
	s.write(mounts["config"]+"/sublet.yaml", regexp.MustCompile(`0\.0\.0\.0:\d+`).ReplaceAllString(config, "127.0.0.1:0"))
	secrets := map[string]string{"redis-url": "redis://" + redis.Addr, "admin-token": "s3cret-token", "billing-password": "s3cret-old", "billing-tenants": "s3cret-tenants"}
	for name, value := range secrets {
		s.write(mounts["secrets"]+"/"+name, value+"\n")
	}

	words := slices.Concat(decode[[]string](t, instruction(s, "ENTRYPOINT")), decode[[]string](t, instruction(s, "CMD")))
	equal(t, words[0], "sublet")
	log, err := os.Create(s.path("log"))
	s.must(err)
	defer log.Close()
	cmd := s.command(context.Background(), words[1:]...)
	cmd.Dir, cmd.Stderr = s.path(mounts["config"]), log
	p := &process{site: s, Process: proctest.Start(t, cmd), stderr: "log"}
	t.Cleanup(p.finish)
	p.await("serving", 1)

	equal(t, p.get(pod.Liveness.HTTPGet.Path), "200 ok")
	equal(t, p.get(pod.Readiness.HTTPGet.Path), "200 ok")
	p.login("prod.billing", "s3cret-old").Want("SET t:acme:k v", "+OK")
	s.write(mounts["secrets"]+"/billing-password", "s3cret-new")
	s.output("reload", "--config", s.path(mounts["config"], "sublet.yaml"))
	p.login("prod.billing", "s3cret-new").Want("GET t:acme:k", `"v"`)

	contains(t, p.call("PUT", "/api/v1/tenants/prod.billing.acme", "s3cret-token", `{"suspended": true}`), "200 ")
	p.stop()
	for volume, written := range map[string]bool{"state": true, "config": false} {
		files, err := os.ReadDir(s.path(mounts[volume]))
		s.must(err)
		equal(t, slices.ContainsFunc(files, func(f os.DirEntry) bool { return f.Name() != "sublet.yaml" }), written)
	}
}

func TestTheImagesBuildIsSentAllItsSource(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	ignored, err := os.ReadFile("../../.dockerignore")
	s.must(err)
	const module = "github.com/sublet/sublet"
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"/cmd/sublet").Output()
	s.must(err)
	for name := range strings.FieldsSeq(string(packages)) {
		if file, ours := strings.CutPrefix(path.Join(name, "*.go"), module+"/"); ours {
			top, _, _ := strings.Cut(file, "/")
			contains(t, string(ignored), "\n!"+top+"\n")
		}
	}
}
