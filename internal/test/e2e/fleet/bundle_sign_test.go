//go:build linux

package fleet

import (
	"crypto/subtle"
	"debug/buildinfo"
	"encoding/base64"
	endian "encoding/binary"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/blake2b"
	"golang.org/x/crypto/scrypt"

	"github.com/postern/postern/internal/test/e2e"
)

func TestSignTestsThePolicyAndTakesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Write("org/notes.txt", "private notes")
	w.Postern("bundle", "keygen", "--out", "org/org", "--no-passphrase").Succeeds().Says("public_keys")
	secret := w.Read("org/org.key")
	w.Outside("stat -c %a org/org.key").Prints("600")
	w.Postern("bundle", "keygen", "--out", "org/org", "--no-passphrase").Exits(1).Says("never replaced")
	w.Postern("bundle", "keygen", "--out", "other").Exits(1).Says("--no-passphrase")
	sign := func(flags ...string) e2e.Result {
		return w.Postern(append([]string{"bundle", "sign", "org", "--key", "org/org.key", "--serial", "7", "--out", "org.bundle"}, flags...)...)
	}
	sign().Exits(1).Says("there is no org/policy.hcl")

	const test = "test \"docs\" {\nrequest = \"GET https://docs.test/\"\nexpect = \"allow\"\n}\n"
	w.Write("org/ca.pem", string(w.Net.CA())+secret)
	for policy, why := range map[string]string{
		test:                                   "1 of 1 test failed",
		`alow "a" {}`:                          "bundle:org/policy.hcl:1",
		`allow "a" { hosts_file = "org.key" }`: "holds a secret key",
		`upstream { ca_files = ["ca.pem"] }`:   "holds a secret key",
	} {
		w.Write("org/policy.hcl", policy)
		sign().Exits(1).Says(why, "nothing was signed").Omits(strings.Split(secret, "\n")[1])
	}
	w.Write("org/policy.hcl", `allow "a" { hosts_file = "lists/a.txt" }`+"\n"+test)
	w.Write("org/lists/a.txt", "docs.test\n")
	w.Write("org/presets/wiki.hcl", `allow "a" { host = ["wiki.test"] }`)
	sign().Exits(1).Says("bundle:org/presets/wiki.hcl:1")
	w.Write("org/presets/wiki.hcl", `allow "a" { hosts = ["wiki.test"] }`)
	sign("--serial", "0").Exits(1).Says("from 1")
	sign("--expires", "soon").Exits(1).Says("as in 30d")
	sign("--name", "a/b").Exits(1).Says("can't name a bundle")
	sign("--key", "org/org.pub").Exits(1).Says("this is a public key")
	sign("--out", "org/org.key").Exits(1).Says("would replace")
	if _, err := os.Stat(w.Path("org.bundle")); err == nil || w.Read("org/org.key") != secret {
		t.Fatal("a refusal has written a file")
	}

	sign().Succeeds().Says("expires  2").Omits("never")
	sign("--expires", "never").Succeeds().Says("expires  never")
	sign("--expires", "2999-01-31").Succeeds().Says("1 test passed")
	w.Postern("bundle", "verify", "org.bundle", "--key", "org/org.pub").Succeeds().
		Says("name     org", "serial   7", "2999-01-31T00:00:00Z", "policy.hcl", "lists/a.txt", "presets/wiki.hcl").Omits("notes.txt", "org.key", "ca.pem")
	w.Postern("bundle", "verify", "org.bundle").Exits(1).Says("--key NAME.pub")

	// The manual's block, with this key and file.
	page, err := os.ReadFile("../../../../docs/fleet/bundles.md")
	w.Must(err)
	block := regexp.MustCompile(`(?s)bundle "org" \{\n.*?\n\}`).FindString(string(page))
	block = regexp.MustCompile(`https://[^"]+`).ReplaceAllLiteralString(block, "file://"+w.Path("org.bundle"))
	w.Policy(regexp.MustCompile(`RW[^"]+`).ReplaceAllLiteralString(block, strings.Split(w.Read("org/org.pub"), "\n")[1]))
	w.Postern("bundle", "verify", "org.bundle").Succeeds()
	w.Postern("sync").Succeeds()
	w.Inside("curl -sS https://docs.test https://wiki.test").Says("hello from docs").Omits("hello from wiki")
	w.Postern("check", "--effective").Succeeds().Says("bundle.org: serial 7", "bundle:org/policy.hcl:1")
	w.Inside("curl -sS https://wiki.test", "--use", "org/wiki").Says("hello from wiki")

	sign("--expires", "2001-01-31").Succeeds().Says("is past", "will refuse this one")
	w.Postern("bundle", "verify", "org.bundle").Exits(1).Says("it expired at 2001")
}

func TestMinisignTakesOurKeysAndWeTakeIts(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, false)
	w.Need("minisign")
	w.Write("org/policy.hcl", orgAllows)
	w.Env = append(w.Env, "P="+e2e.Binary())
	const verify = ` && head -n 4 b >s.minisig && tail -n +5 b >s && minisign -Vm s -p `
	w.Outside(`minisign -GW -s its.key -p its.pub && $P bundle sign org --key its.key --serial 1 --out b && $P bundle verify b --key its.pub` + verify + "its.pub").Succeeds()
	w.Outside(`$P bundle keygen --out plain --no-passphrase && cat plain.key | $P bundle sign org --key /dev/stdin --serial 1 --out b` + verify + "plain.pub").Succeeds()
	w.Outside(`minisign -Sm s -s plain.key -c "postern bundle" && cat s.minisig s >b && $P bundle verify b --key plain.pub`).Succeeds()

	opens := func(key, public string) {
		w.Postern("bundle", "sign", "org", "--key", key, "--serial", "1", "--out", "b").Exits(1).Says("POSTERN_BUNDLE_PASSPHRASE")
		w.Outside(`POSTERN_BUNDLE_PASSPHRASE="made-up words" $P bundle sign org --key ` + key + ` --serial 1 --out b` + verify + public).Succeeds()
		w.Outside(`echo made-up words | minisign -Sm s -s ` + key).Succeeds()
		w.Outside(`minisign -Vm s -p ` + public).Succeeds()
	}
	w.Write("light.key", lightlyEncrypted(w, w.Read("plain.key"), "made-up words"))
	opens("light.key", "plain.pub")
	w.Outside(`POSTERN_BUNDLE_PASSPHRASE=other $P bundle sign org --key light.key --serial 1 --out b`).Exits(1).Says("passphrase is wrong")

	// A key of keygen's takes a gigabyte at each use. The race detector multiplies
	// that and the time, so the rest is for the binary that users get.
	info, err := buildinfo.ReadFile(e2e.Binary())
	w.Must(err)
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return
	}
	typist := w.OnTerminal(w.Command(e2e.Binary(), "bundle", "keygen", "--out", "ours"))
	typist.Await("Passphrase for ours.key")
	typist.Answer("made-up words\r", "Once more")
	typist.Answer("made-up words\r", "public_keys")
	if strings.Contains(typist.Text(), "made-up") {
		t.Error("the passphrase was shown")
	}
	opens("ours.key", "ours.pub")
}

// lightlyEncrypted returns a minisign key under scrypt's lowest cost, which the file itself states.
func lightlyEncrypted(w *e2e.World, plain, passphrase string) string {
	key, err := base64.StdEncoding.DecodeString(strings.Split(plain, "\n")[1])
	w.Must(err)
	salt, secret := key[6:38], key[54:]
	copy(key[2:], "Sc")
	endian.LittleEndian.PutUint64(key[38:], 1<<15) // operations
	endian.LittleEndian.PutUint64(key[46:], 1<<24) // memory
	sum := blake2b.Sum256(slices.Concat(key[:2], secret[:72]))
	copy(secret[72:], sum[:])
	stream, err := scrypt.Key([]byte(passphrase), salt, 1024, 8, 1, len(secret))
	w.Must(err)
	subtle.XORBytes(secret, secret, stream)
	return "untrusted comment: made up\n" + base64.StdEncoding.EncodeToString(key) + "\n"
}
