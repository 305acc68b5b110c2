package broker_test

import (
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/postern/postern/broker"
	"github.com/postern/postern/policy"
)

// A program that embeds the proxy should not have to link a database driver or D-Bus.
func TestTheProxyAndTheBrokerLinkNeitherPostgreSQLNorDBus(t *testing.T) {
	deps := func(packages ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).Output()
		must(t, err)
		return string(out)
	}
	embedded, whole := deps(".", "../proxy"), deps("../cmd/postern")
	for _, module := range []string{"github.com/jackc/", "github.com/godbus/"} {
		if strings.Contains(embedded, module) {
			t.Errorf("broker or proxy links %s; reach it through TokenStore or keyring.Driver", module)
		}
		if !strings.Contains(whole, module) {
			t.Errorf("postern does not link %s either, so this test looks for the wrong module", module)
		}
	}
}

// An embedder can't name a type from an internal package.
func TestTheAPIHasNoInternalType(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var walk func(where string, typ reflect.Type)
	walk = func(where string, typ reflect.Type) {
		if strings.Contains(typ.PkgPath(), "/internal/") {
			t.Errorf("%s has the type %v", where, typ)
		}
		if seen[typ] || typ.PkgPath() != "" && typ.PkgPath() != reflect.TypeFor[broker.Config]().PkgPath() {
			return
		}
		seen[typ] = true
		for m := range typ.Methods() {
			walk(where+"."+m.Name, m.Type)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(where, typ.Elem())
		case reflect.Func:
			for in := range typ.Ins() {
				walk(where, in)
			}
			for out := range typ.Outs() {
				walk(where, out)
			}
		case reflect.Struct:
			for field := range typ.Fields() {
				if field.IsExported() {
					walk(where+"."+field.Name, field.Type)
				}
			}
		default:
		}
	}
	walk("New", reflect.TypeOf(broker.New))
	if !seen[reflect.TypeFor[broker.Use]()] || !seen[reflect.TypeFor[broker.TokenStore]()] {
		t.Error("the walk did not reach the whole API")
	}
}

func TestCheck(t *testing.T) {
	load := func(body string) *policy.Policy {
		path := filepath.Join(t.TempDir(), "policy.hcl")
		text := "credential \"api\" {\nhosts = [\"api.test\"]\n" + body + "\n}\n"
		p, err := policy.Load(policy.Config{Files: []policy.File{{Layer: policy.User, Path: path}}, Contents: map[string]string{path: text}})
		must(t, err)
		return p
	}
	for body, needsEnviron := range map[string]bool{`secret = env("K")`: true, `secret = store("k")`: true, `cookies {}`: true, `secret = file("k")`: false} {
		p := load(body)
		must(t, broker.New(broker.Config{Policy: p, Environ: []string{}}).Check(p))
		if err := broker.New(broker.Config{Policy: p}).Check(p); (err != nil) != needsEnviron {
			t.Errorf("%s, with no environment: got %v", body, err)
		}
		if err := broker.New(broker.Config{Environ: []string{}}).Check(p); err == nil || !strings.Contains(err.Error(), "credential.api") {
			t.Errorf("%s, with another policy: got %v", body, err)
		}
	}
}
