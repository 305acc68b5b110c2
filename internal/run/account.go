package run

import (
	"fmt"
	"os"
	"strings"
)

// account lists a user whom only a directory service knows, as none can be asked
// inside. ssh and psql don't start for a user with no name.
func (s *session) account() (furnishing, error) {
	const path = "/etc/passwd"
	users, _ := os.ReadFile(path)
	for line := range strings.Lines(string(users)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == fmt.Sprint(os.Geteuid()) {
			return furnishing{}, nil
		}
	}
	field := func(value, fallback string) string {
		if value == "" || strings.ContainsAny(value, ":\n") {
			return fallback
		}
		return value
	}
	line := fmt.Sprintf("%s:x:%d:%d::%s:%s\n",
		field(os.Getenv("USER"), "user"), os.Geteuid(), os.Getegid(), field(s.project.Home, "/"), field(os.Getenv("SHELL"), "/bin/sh"))
	return furnishing{files: map[string][]byte{path: append([]byte(line), users...)}}, nil
}
