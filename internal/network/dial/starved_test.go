//go:build linux

package dial

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/postern/postern/internal/network/connlimit"
	"github.com/postern/postern/internal/network/dnsserve"
	"github.com/postern/postern/policy"
)

// Behind a corporate proxy, a name that does not resolve is left to that proxy.
func TestUsingUpDescriptorsDoesNotLiftTheAddressGuard(t *testing.T) {
	const variable = "POSTERN_TEST_FEW_DESCRIPTORS"
	if os.Getenv(variable) == "" {
		cmd := exec.Command("sh", "-c", `ulimit -n 64 && exec "$@"`, "sh", os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = dnsserve.Packets(server, dns.MinMsgSize, func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			if reply.RecursionAvailable = true; query.Question[0].Qtype == dns.TypeA {
				record, _ := dns.NewRR("inner.test. A 127.0.0.2")
				reply.Answer = []dns.RR{record}
			}
			_ = w.WriteMsg(reply)
		})
	}()
	path := filepath.Join(t.TempDir(), "policy.hcl")
	writeErr := os.WriteFile(path, fmt.Appendf(nil, "dns { servers = [%q] }", server.LocalAddr()), 0o600)
	pol, err := policy.Load(policy.Config{Allow: []string{"inner.test"}, Files: []policy.File{{Layer: policy.User, Path: path}}})
	target, targetErr := policy.ParseTarget("inner.test", 443)
	if err := errors.Join(writeErr, err, targetErr); err != nil {
		t.Fatal(err)
	}
	d := &Dialer{Policy: func() *policy.Policy { return pol }}

	var held []int
	for len(held) == 0 || connlimit.Allows(uintptr(held[len(held)-1])) {
		fd, err := syscall.Dup(1)
		if err != nil {
			t.Fatal(err)
		}
		held = append(held, fd)
	}
	if err := d.checkProxied(t.Context(), target, nil, nil); !connlimit.Lacking(err) {
		t.Errorf("with no descriptor to ask with, the guard says %v", err)
	}
	for _, fd := range held {
		syscall.Close(fd)
	}
	if refused, _ := errors.AsType[*RefusedError](d.checkProxied(t.Context(), target, nil, nil)); refused == nil {
		t.Error("afterwards the loopback address is not refused")
	}
}
