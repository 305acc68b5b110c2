package postgres

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/postern/postern/audit"
	"github.com/postern/postern/internal/credential/database"
)

// A startup is a client's StartupMessage.
type startup struct {
	user, database string
	options        string
	settings       []string // settings has the other names and values in turn.
	// forbidden says what the message asks for that no credential allows, if anything.
	forbidden string

	// A newer minor version and its extensions are declined, as an older server would.
	isNewer    bool
	extensions []string
}

func parseStartup(version uint32, body []byte) (*startup, error) {
	fields := strings.Split(string(body), "\x00")
	n := len(fields) - 2 // A zero ends the last value, and another ends the list.
	if version>>16 != version3>>16 || n < 0 || n%2 != 0 || fields[n] != "" || fields[n+1] != "" {
		return nil, errNotPostgres
	}
	s, seen := &startup{isNewer: version != version3}, map[string]bool{}
	for pair := range slices.Chunk(fields[:n], 2) {
		// Some servers that speak the protocol ignore the case of a name.
		name, value := strings.ToLower(pair[0]), pair[1]
		switch {
		case name == "":
			return nil, errNotPostgres
		case seen[name] && (name == "user" || name == "database" || name == "options"):
			return nil, &database.Refusal{Reason: audit.InvalidInput, Message: "it names its " + name + " twice"}
		case name == "user":
			s.user = value
		case name == "database":
			s.database = value
		case name == "options":
			s.options = value
		case name == "replication":
			if !slices.Contains([]string{"false", "off", "no", "0"}, strings.ToLower(value)) {
				s.forbidden = "a replication connection would copy every database and password"
			}
		case strings.HasPrefix(name, "_pq_."):
			s.extensions = append(s.extensions, pair[0])
		default:
			s.settings = append(s.settings, pair...)
		}
		seen[name] = true
	}
	s.database = cmp.Or(s.database, s.user)
	return s, nil
}

// routes returns the words of options by which a hosting service may choose among its customers' servers. Each service
// reads them in its own way: CockroachDB even within another word, and Supabase as a URL's query.
func routes(options string) []string {
	return slices.DeleteFunc(strings.Fields(options), func(word string) bool {
		plain := strings.ReplaceAll(word, `\`, "")
		if unescaped, err := url.PathUnescape(plain); err == nil {
			plain = unescaped
		} else if strings.Contains(plain, "&") {
			return false
		}
		return !slices.ContainsFunc([]string{"cluster=", "endpoint=", "project=", "reference="}, func(name string) bool {
			before := strings.Split(strings.ToLower(plain), name)
			// A setting such as app.project or app.my_project is the application's own.
			return slices.ContainsFunc(before[:len(before)-1], func(text string) bool {
				return !strings.HasSuffix(text, ".") && !strings.HasSuffix(text, "_")
			})
		})
	})
}

// encode returns the message for the server. It is built from what was checked, so the two can't differ. The
// credential's options come first, unless the client has repeated their route, which a service accepts only once.
func (s *startup) encode(options string) []byte {
	fields := slices.Concat([]string{"user", s.user, "database", s.database}, s.settings)
	if options == "" || len(routes(s.options)) > 0 {
		options = s.options
	} else if s.options != "" {
		options += " " + s.options
	}
	if options != "" {
		fields = append(fields, "options", options)
	}
	return packet(version3, []byte(terminated(append(fields, "")...)))
}

// negotiation returns the NegotiateProtocolVersion message that the client needs, or nil.
func (s *startup) negotiation() []byte {
	if !s.isNewer && s.extensions == nil {
		return nil
	}
	return message(typeNegotiate, number(version3)+number(len(s.extensions))+terminated(s.extensions...))
}
