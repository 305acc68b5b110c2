//go:build linux

package doctor

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/testnet"
)

func TestProfileNamesOneProgram(t *testing.T) {
	for _, path := range []string{"", "postern", "/opt/*/postern", "/opt/{a,b}", "/opt/p?", "/opt/[p]", `/opt/"`, "/opt/a\nb", `/opt/\p`, "/@{HOME}/p", "/opt/\xff"} {
		if text, err := Profile(path); err == nil {
			t.Errorf("%q got a profile:\n%s", path, text)
		}
	}
}

func TestExternalAppArmorReadsTheProfile(t *testing.T) {
	const parser = "/sbin/apparmor_parser"
	if _, err := os.Stat(parser); err != nil {
		testnet.Skip(t, "apparmor is not installed")
	}
	compile := func(text string) ([]byte, error) {
		if _, err := os.Stat("/etc/apparmor.d/abi/4.0"); err != nil {
			// AppArmor 3 can check all but these two lines.
			text = strings.NewReplacer("abi/4.0", "abi/3.0", "userns,", "").Replace(text)
		}
		cmd := exec.Command(parser, "--skip-kernel-load", "--skip-cache")
		cmd.Stdin = strings.NewReader(text)
		return cmd.CombinedOutput()
	}
	for _, path := range []string{"/usr/bin/postern", "/opt/my tools/größe/postern-1.2"} {
		text, err := Profile(path)
		if err != nil {
			t.Fatal(err)
		}
		if out, err := compile(text); err != nil {
			t.Errorf("%s: %v\n%s", path, err, out)
		}
		if _, err := compile(strings.Replace(text, "(unconfined)", "(unheard_of)", 1)); err == nil {
			t.Error("the parser takes anything")
		}
	}
}
