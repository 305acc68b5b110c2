//go:build linux

package network

import (
	"fmt"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestExceptionThatWouldDoNothingIsAMistake(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	const noExceptions, nobody = `takes no exceptions with "!"`, "excludes nobody"
	oidc := "client \"c\" {\noidc {\nissuer = \"https://i.test\"\naudience = \"a\"\nclaims = { ref = \"%smain\" }\n}\n}"
	for text, want := range map[string]string{
		`allow "a" { hosts = [".a.test", "%sb.test"] }`:                             noExceptions,
		clusterRule("allow", `methods = ["GET", "%sPOST"]`):                         noExceptions,
		clusterRule("allow", `paths = ["/a/**", "%s/a/admin"]`):                     noExceptions,
		clusterRule("allow", `mcp { tools = ["*", "%sdelete"] }`):                   noExceptions,
		clusterRule("allow", `git { repositories = ["acme/*", "%sacme/payroll"] }`): noExceptions,
		`environment { pass = ["AWS_*", "%sAWS_PROFILE"] }`:                         noExceptions,
		`commands { allow = ["git *", "%sgit push"] }`:                              noExceptions,
		"client \"c\" {\npeer { users = [\"%sroot\"] }\n}":                          noExceptions,
		oidc: noExceptions,
		"client \"c\" {\ncertificate { names = [\"laptop-*\", \"%slaptp-eve\"] }\n}": nobody,
		"client \"c\" {\ncertificate { names = [\"%slaptop-*\"] }\n}":                nobody,
	} {
		w.Policy(fmt.Sprintf(text, "!"))
		w.Postern("check").Exits(1).Says(want)
		w.Policy(fmt.Sprintf(text, ""))
		w.Postern("check").Succeeds()
	}
}
