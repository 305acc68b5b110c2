package hook

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
)

// TrustInCodex returns a config.toml that marks postern's hook, in the file at path, as reviewed. Codex skips
// a hook until it is.
func TrustInCodex(config, path string, s Setting) (string, error) {
	var command bytes.Buffer
	out := json.NewEncoder(&command)
	out.SetEscapeHTML(false)
	if err := out.Encode(s.Command); err != nil {
		return "", err
	}
	// Codex hashes the hook as JSON with sorted keys.
	identity := fmt.Appendf(nil, `{"event_name":"pre_tool_use","hooks":[{"async":false,"command":%s,"timeout":%d,"type":"command"}],"matcher":%q}`,
		bytes.TrimSpace(command.Bytes()), Codex.traits().timeout, Codex.traits().events[0].matcher)
	header := fmt.Sprintf("[hooks.state.%q]\n", fmt.Sprintf("%s:pre_tool_use:%d:%d", path, s.Group, s.Index))
	table := fmt.Sprintf("%strusted_hash = \"sha256:%x\"\n", header, sha256.Sum256(identity))

	before, rest, found := strings.Cut(config, header)
	if !found {
		return config + "\n" + table, nil
	}
	if i := strings.Index("\n"+rest, "\n["); i >= 0 {
		return before + table + "\n" + rest[i:], nil
	}
	return before + table, nil
}
