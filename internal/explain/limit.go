package explain

import (
	"github.com/postern/postern/internal/util/textfile"
	"github.com/postern/postern/policy"
)

// Caps returns a warning for each rule or setting that the admin's layer takes away.
func Caps(caps []policy.Cap) []string {
	var lines []string
	for _, c := range caps {
		lines = append(lines, textfile.Printable("warning: "+c.Position.String()+": "+c.Message))
	}
	return lines
}
