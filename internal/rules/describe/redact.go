package describe

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/policy"
)

const omitted = "…"

// schemeAndHost returns a URL's scheme and host. The rest of a webhook's URL is its key.
func schemeAndHost(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return omitted
	}
	if strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return u.Scheme + "://" + u.Host + "/" + omitted
	}
	return u.Scheme + "://" + u.Host
}

func program(name string, args []string) string {
	if len(args) > 0 {
		return name + " " + omitted
	}
	return name
}

// withoutArguments removes from text the arguments of each command() source, which may hold a secret.
func withoutArguments(text string, sources ...policy.SecretSource) string {
	for _, s := range sources {
		if len(s.Command) > 1 {
			text = strings.ReplaceAll(text, s.String(), "command("+strconv.Quote(program(s.Command[0], s.Command[1:]))+")")
		}
	}
	return text
}

// variable quotes an environment variable's value, and leaves out any part that its name or form suggests is
// a secret.
func variable(name, value string) string {
	words := strings.Split(strings.ToUpper(name), "_")
	named := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(e string) bool { return strings.HasSuffix(words[len(words)-1], e) })
	}
	if value != "" && named("KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "AUTH") {
		return omitted
	}
	if u, err := url.Parse(value); err == nil && u.Host != "" && (u.User != nil || u.RawQuery != "" || strings.Contains(strings.ToLower(name+value), "hook")) {
		return strconv.Quote(schemeAndHost(value))
	}
	return strconv.Quote(value)
}
