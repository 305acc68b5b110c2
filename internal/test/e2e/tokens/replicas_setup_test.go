//go:build linux

package tokens

import (
	"strings"
	"testing"

	"github.com/postern/postern/internal/test/e2e"
)

func TestAReplicaRefusesADatabaseThatItCannotUse(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	makeReplicaKeys(w)
	db := newPostgres(w)
	w.Policy(databaseBlock + twoClients("", ""))
	refused := func(why string, env ...string) {
		w.Helper()
		r := beginReplica(w, env...)
		e2e.Receive(w, r.ended)
		if wantIn(w, r.said(), why); r.cmd.ProcessState.Success() || strings.Contains(r.said(), "listening") {
			w.Errorf("a replica served, though %s", why)
		}
	}
	w.Net.Name("db.test", "127.0.0.1")
	verified := "?sslmode=verify-full&sslrootcert=" + w.Dir + "/testnet-ca.pem"
	for _, r := range threeReplicas(w, "DATABASE_URL="+strings.Replace(databaseURL, "127.0.0.1", "db.test", 1)+verified) {
		if strings.Contains(r.said(), "answered with the error") {
			w.Error("replicas that start at once got in each other's way")
		}
	}

	refused("certificate that can't be verified", "DATABASE_URL="+databaseURL+verified)
	refused("refused the log-in", "DATABASE_URL="+strings.Replace(databaseURL, "@", "-but-wrong@", 1))
	refused("does not exist", "DATABASE_URL="+databaseURL+databasePassword)
	refused("URL that is not valid", "DATABASE_URL=postgres://app:"+databasePassword+"%zz/@127.0.0.1:x/")
	refused("has no URL", "DATABASE_URL=")
	refused("openssl rand", "DATABASE_KEY=short")
	refused("another key", "DATABASE_KEY="+databaseKey+"2")
	db.sql(`CREATE USER guest PASSWORD '` + databasePassword + `'`)
	refused("make that user its owner", "DATABASE_URL="+strings.Replace(databaseURL, "app:", "guest:", 1))
	db.sql(`UPDATE postern_schema SET version = 2; ALTER TABLE postern_schema DROP COLUMN key_id`)
	refused("has version 2 of postern's tables")
}

func TestTheDatabaseIsOutOfASandboxsReach(t *testing.T) {
	e2e.EachUser(t, func(w *e2e.World) {
		w.Write("~/notes/key", databaseKey)
		w.Env = append(w.Env, "DATABASE_URL=postgres://app:"+databasePassword+"@db.test/app")
		const (
			granted = "environment {\npass = [\"DATABASE_*\"]\n}\nfilesystem {\nread = [\"~/notes\"]\n}\n"
			block   = "database {\nurl = env(\"DATABASE_URL\")\nkey = file(\"~/notes/key\")\n}\n"
			look    = "env; cat ~/notes/key; true"
		)
		w.Policy(granted)
		w.Inside(look).Succeeds().Says(databasePassword, databaseKey)
		w.Policy(granted + block)
		w.Inside(look).Succeeds().Omits(databasePassword, databaseKey)
		w.WantNoPackets()

		w.Write("key", databaseKey)
		w.Policy(strings.Replace(block, "~/notes/key", w.Path("key"), 1))
		w.Inside("true").Exits(125).Says("which the sandbox could change")

		w.Policy("")
		w.Write("postern.hcl", databaseBlock)
		w.Inside("true", "--trust").Exits(125).Says("can't be in a policy that the sandbox can write to")
		w.Postern("approvals", "--policy", "postern.hcl").Exits(1).Says("can't be in a policy that the sandbox can write to")
		w.WantNoQuestion()
		w.WantNoPackets()
	})
}

func TestMistakesInADatabaseBlock(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	for text, want := range map[string]string{
		"url = \"" + databaseURL + "\"\nkey = env(\"K\")":                       "a secret is never written in a policy",
		"url = \"host=db password=" + databasePassword + "\"\nkey = env(\"K\")": "a secret is never written in a policy",
		"url = env(\"U\")\nkey = \"" + databaseKey + "\"":                       "a secret is never written in a policy",
		"url = env(\"U\")":                                  "openssl rand",
		"key = env(\"K\")":                                  "needs url",
		"url = env(\"U\")\nkey = env(\"U\")":                "a secret of its own",
		"uri = env(\"U\")\nkey = env(\"K\")":                `"url"`,
		"url = env(\"U\")\nkey = env(\"K\")\n}\ndatabase {": "one database",
	} {
		w.Write("policy.hcl", "database {\n"+text+"\n}\n")
		w.Postern("check", "policy.hcl").Exits(1).Says(want).Omits(databasePassword, databaseKey)
	}
}
