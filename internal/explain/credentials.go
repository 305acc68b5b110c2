package explain

import (
	"fmt"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/format/origin"
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// credentialFix is Fix for refusals that cite a credential. It returns "" if the general advice applies.
func credentialFix(e *audit.Event) string {
	name, isCredential := origin.Credential.Label(e.Rule)
	if !isCredential {
		return ""
	}
	// The general advice is to edit the credential's block, but a preset can't be edited.
	if origin.Preset.Is(e.Source) {
		switch e.Reason {
		case audit.ForeignKey:
			return "give the key to postern in its variable, or log in inside; a key or log-in from elsewhere is refused"
		case audit.PlainHTTP:
			return "use https"
		case audit.Leak:
			return "if the key is meant for this host too, add a credential for it with the same env and secret"
		case audit.ByRule, audit.NoRule:
			return textfile.Printable(fmt.Sprintf("to allow it, add an allow rule for it with credentials = [%q] to your own policy", name))
		default:
		}
	}
	if e.Reason != audit.NoRule {
		return ""
	}
	who := "change"
	if e.Layer == string(policy.Admin) {
		who = "an admin must change"
	}
	return textfile.Printable(fmt.Sprintf("to allow it with the secret, %s %s at %s", who, e.Rule, e.Source))
}
