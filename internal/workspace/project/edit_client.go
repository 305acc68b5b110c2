package project

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/util/textfile"
)

// AddBlock appends HCL to the user's own policy for the workspace, if the file is then still good.
func (p *Project) AddBlock(block string) error {
	if err := p.CheckRoot(); err != nil {
		return err
	}
	unlock, err := p.lockEdits()
	if err != nil {
		return err
	}
	defer unlock()
	path := p.OwnPolicy()
	raw, trusted, err := p.readForEdit(path)
	if err != nil {
		return err
	}
	text, err := textfile.Decode([]byte(raw))
	if err != nil {
		return fmt.Errorf("%s: %w", p.Show(path), err)
	}
	if text = strings.TrimRight(text, "\n") + "\n\n" + block; strings.Contains(raw, "\r\n") {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return p.store(path, text, trusted)
}
