package doctor

import (
	"fmt"
	"strings"
	"unicode"
)

const profileText = `# Lets postern make its sandbox where AppArmor restricts user namespaces. It confines nothing.
#
# The sandboxed command gains nothing: it has no capabilities, and seccomp refuses it namespaces.
# A program that postern starts outside a sandbox, such as a secret's command, inherits this profile.
# So any user of this machine can get a user namespace by way of postern.
#
# It needs AppArmor 4.
abi <abi/4.0>,

include <tunables/global>

profile %s "%s" flags=(unconfined) {
  userns,

  include if exists <local/%[1]s>
}
`

// Profile returns an AppArmor profile for the program at a real, absolute path, and for no other.
func Profile(program string) (string, error) {
	if err := checkAttachable(program); err != nil {
		return "", err
	}
	return fmt.Sprintf(profileText, ProfileName(program), program), nil
}

// ProfileName names the profile and its file, as in usr.bin.postern.
func ProfileName(program string) string {
	return strings.Map(func(r rune) rune {
		if r == '/' {
			return '.'
		} else if !isPlain(r) {
			return '_'
		}
		return r
	}, strings.TrimLeft(program, "/."))
}

// checkAttachable refuses a path that AppArmor could read as a pattern, which would fit other programs.
func checkAttachable(program string) error {
	odd := func(r rune) bool { return !isPlain(r) && r != ' ' && !unicode.IsLetter(r) }
	if !strings.HasPrefix(program, "/") || strings.ContainsFunc(program, odd) {
		return fmt.Errorf("an AppArmor profile can't name %q\n  install postern at a path of letters, digits, spaces, dots and dashes, such as /usr/local/bin/postern", program)
	}
	return nil
}

func isPlain(r rune) bool {
	return r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune("/._-", r)
}
