//go:build linux

package e2e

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
)

func TestSignTestsThePolicyAndTakesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.write("org/notes.txt", "private notes")
	w.postern("bundle", "keygen", "--out", "org/org", "--no-passphrase").succeeds().says("public_keys")
	secret := w.read("org/org.key")
	w.outside("stat -c %a org/org.key").prints("600")
	w.postern("bundle", "keygen", "--out", "org/org", "--no-passphrase").exits(1).says("never replaced")
	w.postern("bundle", "keygen", "--out", "other").exits(1).says("--no-passphrase")
	sign := func(flags ...string) result {
		return w.postern(append([]string{"bundle", "sign", "org", "--key", "org/org.key", "--serial", "7", "--out", "org.bundle"}, flags...)...)
	}
	sign().exits(1).says("there is no org/policy.hcl")

	const test = "test \"docs\" {\nrequest = \"GET https://docs.test/\"\nexpect = \"allow\"\n}\n"
	w.write("org/ca.pem", string(w.net.CA())+secret)
	for policy, why := range map[string]string{
		test:                                   "1 of 1 test failed",
		`alow "a" {}`:                          "bundle:org/policy.hcl:1",
		`allow "a" { hosts_file = "org.key" }`: "holds a secret key",
		`upstream { ca_files = ["ca.pem"] }`:   "holds a secret key",
	} {
		w.write("org/policy.hcl", policy)
		sign().exits(1).says(why, "nothing was signed").omits(strings.Split(secret, "\n")[1])
	}
	w.write("org/policy.hcl", `allow "a" { hosts_file = "lists/a.txt" }`+"\n"+test)
	w.write("org/lists/a.txt", "docs.test\n")
	w.write("org/presets/wiki.hcl", `allow "a" { host = ["wiki.test"] }`)
	sign().exits(1).says("bundle:org/presets/wiki.hcl:1")
	w.write("org/presets/wiki.hcl", `allow "a" { hosts = ["wiki.test"] }`)
	sign("--serial", "0").exits(1).says("from 1")
	sign("--expires", "soon").exits(1).says("as in 30d")
	sign("--name", "a/b").exits(1).says("can't name a bundle")
	sign("--key", "org/org.pub").exits(1).says("this is a public key")
	sign("--out", "org/org.key").exits(1).says("would replace")
	if _, err := os.Stat(w.path("org.bundle")); err == nil || w.read("org/org.key") != secret {
		t.Fatal("a refusal has written a file")
	}

	sign().succeeds().says("expires  2").omits("never")
	sign("--expires", "never").succeeds().says("expires  never")
	sign("--expires", "2999-01-31").succeeds().says("1 test passed")
	w.postern("bundle", "verify", "org.bundle", "--key", "org/org.pub").succeeds().
		says("name     org", "serial   7", "2999-01-31T00:00:00Z", "policy.hcl", "lists/a.txt", "presets/wiki.hcl").omits("notes.txt", "org.key", "ca.pem")
	w.postern("bundle", "verify", "org.bundle").exits(1).says("--key NAME.pub")

	// The manual's block, with this key and file.
	page, err := os.ReadFile("../../../docs/fleet/bundles.md")
	w.must(err)
	block := regexp.MustCompile(`(?s)bundle "org" \{\n.*?\n\}`).FindString(string(page))
	block = regexp.MustCompile(`https://[^"]+`).ReplaceAllLiteralString(block, "file://"+w.path("org.bundle"))
	w.policy(regexp.MustCompile(`RW[^"]+`).ReplaceAllLiteralString(block, strings.Split(w.read("org/org.pub"), "\n")[1]))
	w.postern("bundle", "verify", "org.bundle").succeeds()
	w.postern("sync").succeeds()
	w.inside("curl -sS https://docs.test https://wiki.test").says("hello from docs").omits("hello from wiki")
	w.postern("check", "--effective").succeeds().says("bundle.org: serial 7", "bundle:org/policy.hcl:1")
	w.inside("curl -sS https://wiki.test", "--use", "org/wiki").says("hello from wiki")

	sign("--expires", "2001-01-31").succeeds().says("is past", "will refuse this one")
	w.postern("bundle", "verify", "org.bundle").exits(1).says("it expired at 2001")
}

func TestMinisignTakesOurKeysAndWeTakeIts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, false)
	w.need("minisign")
	w.write("org/policy.hcl", orgAllows)
	w.env = append(w.env, "P="+binary())
	const verify = ` && head -n 4 b >s.minisig && tail -n +5 b >s && minisign -Vm s -p `
	w.outside(`minisign -GW -s its.key -p its.pub && $P bundle sign org --key its.key --serial 1 --out b && $P bundle verify b --key its.pub` + verify + "its.pub").succeeds()
	w.outside(`$P bundle keygen --out plain --no-passphrase && cat plain.key | $P bundle sign org --key /dev/stdin --serial 1 --out b` + verify + "plain.pub").succeeds()
	w.outside(`minisign -Sm s -s plain.key -c "postern bundle" && cat s.minisig s >b && $P bundle verify b --key plain.pub`).succeeds()

	opens := func(key, public string) {
		w.postern("bundle", "sign", "org", "--key", key, "--serial", "1", "--out", "b").exits(1).says("POSTERN_BUNDLE_PASSPHRASE")
		w.outside(`POSTERN_BUNDLE_PASSPHRASE="made-up words" $P bundle sign org --key ` + key + ` --serial 1 --out b` + verify + public).succeeds()
		w.outside(`echo made-up words | minisign -Sm s -s ` + key).succeeds()
		w.outside(`minisign -Vm s -p ` + public).succeeds()
	}
	w.write("light.key", w.lightlyEncrypted(w.read("plain.key"), "made-up words"))
	opens("light.key", "plain.pub")
	w.outside(`POSTERN_BUNDLE_PASSPHRASE=other $P bundle sign org --key light.key --serial 1 --out b`).exits(1).says("passphrase is wrong")

	// A key of keygen's takes a gigabyte at each use. The race detector multiplies
	// that and the time, so the rest is for the binary that users get.
	info, err := buildinfo.ReadFile(binary())
	w.must(err)
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return
	}
	typist := w.onTerminal(w.command(binary(), "bundle", "keygen", "--out", "ours"))
	typist.await("Passphrase for ours.key")
	typist.answer("made-up words\r", "Once more")
	typist.answer("made-up words\r", "public_keys")
	if strings.Contains(typist.text(), "made-up") {
		t.Error("the passphrase was shown")
	}
	opens("ours.key", "ours.pub")
}

// lightlyEncrypted returns a minisign key under scrypt's lowest cost, which the file itself states.
func (w *world) lightlyEncrypted(plain, passphrase string) string {
	key, err := base64.StdEncoding.DecodeString(strings.Split(plain, "\n")[1])
	w.must(err)
	salt, secret := key[6:38], key[54:]
	copy(key[2:], "Sc")
	endian.LittleEndian.PutUint64(key[38:], 1<<15) // operations
	endian.LittleEndian.PutUint64(key[46:], 1<<24) // memory
	sum := blake2b.Sum256(slices.Concat(key[:2], secret[:72]))
	copy(secret[72:], sum[:])
	stream, err := scrypt.Key([]byte(passphrase), salt, 1024, 8, 1, len(secret))
	w.must(err)
	subtle.XORBytes(secret, secret, stream)
	return "untrusted comment: made up\n" + base64.StdEncoding.EncodeToString(key) + "\n"
}
