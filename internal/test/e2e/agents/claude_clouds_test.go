//go:build linux

package agents

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestClaudeOnVertex(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("claude")
	w.ServeGoogleLogin()
	w.Env = append(w.Env, "CLAUDE_CODE_USE_VERTEX=1", "CLOUD_ML_REGION=europe-west1", "ANTHROPIC_VERTEX_PROJECT_ID=acme", "GOOGLE_CLOUD_PROJECT=other")
	m := &model{command: "env; cat ~/.config/gcloud/*.json"}
	serveModel(w, "POST europe-west1-aiplatform.googleapis.com/v1/projects/acme/locations/europe-west1/publishers/anthropic/models/",
		"Authorization", "Bearer "+e2e.GoogleToken, m.messages)
	w.Postern("lend", "google").Succeeds().Says("europe-west1", "project acme")
	claudeCode.run(w, claudeCode.oneTurn...).Succeeds().Says(lastWord).Omits("postern: ")
	modelHeard(w, m, "authorized_user")
	if agentMetNoBlock(w); m.hasRead(e2e.GoogleToken) || m.hasRead(e2e.GoogleRefreshToken) {
		w.Error("the model has read a real token")
	}
}

// The profile is named in Claude Code's own settings, where its set-up for Bedrock puts it.
func TestClaudeOnBedrock(t *testing.T) {
	t.Parallel()
	const keyID = "AKIAMADEUPFORBEDROCK"
	w := e2e.NewWorld(t, false)
	w.Need("claude", "aws")
	w.Write("~/.aws/credentials", "[dev]\naws_access_key_id="+keyID+"\naws_secret_access_key="+modelKey+"\n")
	w.Write("~/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "dev", "AWS_REGION": "eu-west-1"}}`)
	m := &model{command: "env; cat ~/.aws/credentials"}
	serveJSON(w, "GET bedrock.eu-west-1.amazonaws.com/inference-profiles", `{"inferenceProfileSummaries": []}`)
	w.Net.Mux.HandleFunc("POST bedrock-runtime.eu-west-1.amazonaws.com/model/", func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		events, err := m.messages(body)
		if err != nil || !strings.Contains(r.Header.Get("Authorization"), "Credential="+keyID+"/") {
			http.Error(rw, `{"message": "wrong key"}`, http.StatusForbidden)
			return
		}
		rw.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		for _, e := range events {
			_, _ = rw.Write(bedrockChunk(e))
		}
	})
	w.Postern("lend", "aws", "--profile", "missing").Fails().Says("gave no keys")
	w.Postern("lend", "aws").Succeeds().Says("eu-west-1", "profile dev")
	claudeCode.run(w, claudeCode.oneTurn...).Succeeds().Says(lastWord).Omits("postern: ")
	modelHeard(w, m, "[dev]")
	if agentMetNoBlock(w); m.hasRead(keyID) || m.hasRead(modelKey) {
		w.Error("the model has read a real key")
	}
}

// bedrockChunk frames an event as a message of AWS's event stream encoding.
func bedrockChunk(event jsonObject) []byte {
	data, _ := json.Marshal(event)
	payload, _ := json.Marshal(map[string][]byte{"bytes": data})
	var headers bytes.Buffer
	for name, value := range map[string]string{":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"} {
		const isString = 7
		headers.WriteString(string([]byte{byte(len(name))}) + name + string([]byte{isString, 0, byte(len(value))}) + value)
	}
	order := binary.BigEndian
	frame := order.AppendUint32(order.AppendUint32(nil, uint32(16+headers.Len()+len(payload))), uint32(headers.Len()))
	frame = append(append(order.AppendUint32(frame, crc32.ChecksumIEEE(frame)), headers.Bytes()...), payload...)
	return order.AppendUint32(frame, crc32.ChecksumIEEE(frame))
}
