package restriction

import (
	"slices"
	"strings"
)

// A ruleFile holds nothing but an agent's rules for commands. It is copied whole
// if it has one of the decisions that its keys name.
type ruleFile struct{}

func (ruleFile) extract(text string, decisions []string) []Setting {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		// Codex saves each approved command in a line of this form, with any key that was in it.
		if !strings.HasPrefix(line, "prefix_rule(") || !strings.HasSuffix(strings.TrimSpace(line), `decision="allow")`) {
			kept.WriteString(line)
		}
	}
	text = kept.String()
	if !slices.ContainsFunc(decisions, func(d string) bool { return strings.Contains(text, `"`+d+`"`) || strings.Contains(text, "'"+d+"'") }) {
		return nil
	}
	return []Setting{{Text: text}}
}

func (ruleFile) merge(_ string, _, now []Setting) string {
	if now == nil {
		return ""
	}
	return now[0].Text
}
