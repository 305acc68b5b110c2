//go:build linux

package e2e

import (
	"strings"
	"testing"
)

func TestAReplicaRefusesADatabaseThatItCannotUse(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.makeReplicaKeys()
	db := w.newPostgres()
	w.policy(databaseBlock + twoClients("", ""))
	refused := func(why string, env ...string) {
		w.Helper()
		r := w.beginReplica(env...)
		receive(w, r.ended)
		if wantIn(w, r.said(), why); r.cmd.ProcessState.Success() || strings.Contains(r.said(), "listening") {
			w.Errorf("a replica served, though %s", why)
		}
	}
	w.net.Name("db.test", "127.0.0.1")
	verified := "?sslmode=verify-full&sslrootcert=" + w.dir + "/testnet-ca.pem"
	for _, r := range w.threeReplicas("DATABASE_URL=" + strings.Replace(databaseURL, "127.0.0.1", "db.test", 1) + verified) {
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
	eachUser(t, func(w *world) {
		w.write("~/notes/key", databaseKey)
		w.env = append(w.env, "DATABASE_URL=postgres://app:"+databasePassword+"@db.test/app")
		const (
			granted = "environment {\npass = [\"DATABASE_*\"]\n}\nfilesystem {\nread = [\"~/notes\"]\n}\n"
			block   = "database {\nurl = env(\"DATABASE_URL\")\nkey = file(\"~/notes/key\")\n}\n"
			look    = "env; cat ~/notes/key; true"
		)
		w.policy(granted)
		w.inside(look).succeeds().says(databasePassword, databaseKey)
		w.policy(granted + block)
		w.inside(look).succeeds().omits(databasePassword, databaseKey)
		w.silent()

		w.write("key", databaseKey)
		w.policy(strings.Replace(block, "~/notes/key", w.path("key"), 1))
		w.inside("true").exits(125).says("which the sandbox could change")

		w.policy("")
		w.write("postern.hcl", databaseBlock)
		w.inside("true", "--trust").exits(125).says("can't be in a policy that the sandbox can write to")
		w.postern("approvals", "--policy", "postern.hcl").exits(1).says("can't be in a policy that the sandbox can write to")
		w.wantNoQuestion()
		w.silent()
	})
}

func TestMistakesInADatabaseBlock(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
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
		w.write("policy.hcl", "database {\n"+text+"\n}\n")
		w.postern("check", "policy.hcl").exits(1).says(want).omits(databasePassword, databaseKey)
	}
}
