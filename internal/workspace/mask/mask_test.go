package mask

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryKnownPathPassesTheQuickTest(t *testing.T) {
	for file := range paths {
		if _, name, _ := strings.Cut(file, "/"); !MayBeSecret(name) {
			t.Errorf("MayBeSecret rules out %s", file)
		}
	}
}

func TestKindOf(t *testing.T) {
	for file, want := range map[string]Kind{
		".env": Variables, "api/.env.local": Variables, "prod.env": Variables, ".ENV": Variables, ".env-prod": Variables, ".envrc.private": Script, ".npmrc.bak": Settings, "a.tfstate.backup": Whole, ".env-example": 0, ".env.dist.local": Variables, ".env.md.prod": Variables, ".dev.vars": Variables, "infra/terraform.tfvars": Variables,
		".npmrc": Settings, "a/.aws/credentials": Settings, "config/master.key": Whole, "config/credentials/production.key": Whole, "id_rsa": Whole, "tls.pem": MaybeKey,
		".env.example": 0, "example.env": 0, "terraform.tfvars.example": 0, "id_rsa.pub": 0, "env.go": 0, "config": 0, ".env.d.ts": 0, "credentials": 0,
	} {
		name := file[strings.LastIndex(file, "/")+1:]
		if got := KindOf(file); got != want || want != 0 && !MayBeSecret(name) {
			t.Errorf("%s: got %d, want %d", file, got, want)
		}
	}
}

func TestHarmlessFilesAreLeftAlone(t *testing.T) {
	for kind, text := range map[Kind]string{
		Variables: "# The app's settings\nPORT=3000\nexport DEBUG=true\nNAME=\"My App\" # shown in the title\nAPI_KEY=\nTOKEN=${OTHER}\nREGION=us-east-1\n" +
			"REDIS_URL=redis://localhost:6379/0\nAUTH_URL=https://login.example.com/oauth\nHOST=127.0.0.1\nzones = [\"a\", \"b\"]\nTIMEOUT=30s\n" +
			"MAX_TOKENS=4096\nTOKEN_TTL=3600\nJWT_TOKEN_EXPIRES_IN=7d\nAUTH_DRIVER=session\nAUTH0_DOMAIN=a.example.com\nAUTHOR=Jane\nCOUNTRY_CODE=US\n" +
			"MAX_UPLOAD=10485760\nAPP=MyApp\nVALKEY_DB=cache\nAUTH_HEADER=X-Api-Key\nORIGINS=[\"http://localhost:3000\"]\nDB_PASSWORD= # fill in\nLOG_DIR=C:\\logs\\\ntags = { Owner = \"DevOps\" }",
		Script: "use flake\nif command -v nix >/dev/null; then\n  PATH_add bin\nfi\n[[ -f x ]] && source_env x\nexport TOKEN=$(gh auth token)\n",
		Settings: "registry=https://registry.example.com/\nignore-scripts=true\n//registry.example.com/:_authToken=${NPM_TOKEN}\n@acme:registry=https://npm.example.com\nalways-auth=true\n" +
			"# caf\xe9\nkotlin.code.style=official\nauth-type=web\n_authToken=${npm_token}\nregistry=https://git.example.com/api/v4/projects/12345678/packages/npm/\n" +
			"registry=https://pkgs.example.com/a/0b1c2d3e-0000-4000-8000-0123456789ab/npm/\norg.gradle.jvmargs=-Xmx2048m -XX:MaxMetaspaceSize=512m -Dfile.encoding=UTF-8\n",
		MaybeKey: "-----BEGIN CERTIFICATE-----\n",
		Whole:    "\n",
	} {
		if got := (Masker{}).Mask(kind, []byte(text)); got != nil {
			t.Errorf("kind %d became\n%s", kind, got)
		}
	}
}

func TestLines(t *testing.T) {
	for _, c := range []struct {
		kind       Kind
		text, want string
	}{
		{Variables, "PORT=3000\r\nAPI_KEY=abc\r\n", "PORT=3000\nAPI_KEY=*\n"},
		{Variables, "export DB_PW='hunter' # for staging", "export DB_PW='*'"},
		{Variables, "DB_PSW=Summer24\nAPIKEY2=correct-horse\nPASSWORD_PROD=hunter\nP_PASSWORD='$UPER5ECRET'", "DB_PSW=*\nAPIKEY2=*\nPASSWORD_PROD=*\nP_PASSWORD='*'"},
		{Variables, "A=root:hunter2@tcp(localhost:3306)/shop\nB=scott/tiger@localhost\nC=redis://hunter2@localhost", "A=*\nB=*\nC=redis://*@localhost"},
		{Variables, `J='{"user":"admin","password":"hunter2"}'`, "J='*'"},
		{Variables, "# prod login is admin / Xy7!kq9Zp", "# prod login is admin / *"},
		{Variables, "secrets = {\n  db = \"Summer24\"\n}\nsize = 3", "secrets = \"*\"\nsize = 3"},
		{Script, "TOKENS=(\nhunter2\n)\nuse flake", "TOKENS=*\nuse flake"},
		{Settings, "mapsApiKeyRelease=abc\nOPENAI=sk-proj-x7Kq9vLm2\nargs=-DstorePassword=hunter2 -v", "# mapsApiKeyRelease=*\n# OPENAI=*\nargs=-DstorePassword=* -v"},
		{Settings, "a: { npmAuthToken: \"abc\" }\nnpmAuthToken: >-\n  abc\nb: 1", "a: { npmAuthToken: \"*\" }\n# npmAuthToken: *\nb: 1"},
		{Variables, "SECRETKEY=Summer24\nPGPASS=a-b\nMNEMONIC=\"test walk\"\nAUTH_HEADER=Bearer sesame\nDB_PASSWORD=$ECRET99", "SECRETKEY=*\nPGPASS=*\nMNEMONIC=\"*\"\nAUTH_HEADER=*\nDB_PASSWORD=*"},
		{Variables, "# old 0123456789abcdef0123\n{ name = \"a\", pw = \"Summer24\" },", "# old *\n# *"},
		{Settings, "signing.password sesame\n@f:registry=https://r.example.com/a1b2c3d4e5f6g7h8i9j0/me/", "# signing.password *\n@f:registry=https://r.example.com/*/me/"},
		{Variables, "OTHER=x7Kq9vLm2", "OTHER=*"},
		{Variables, "# OLD_TOKEN=abc\nPIN=1234", "# OLD_TOKEN=*\nPIN=*"},
		{Variables, "DATABASE_URL=postgres://app:hunter@db:5432/shop?sslmode=disable", "DATABASE_URL=postgres://app:*@db:5432/shop?sslmode=disable"},
		{Variables, "HOOK=https://hooks.example.com/T0AB12/x7Kq9vLm2", "HOOK=https://hooks.example.com/*"},
		{Variables, "DB=\"Server=db;Password=hunter\"", "DB=\"*\""},
		{Variables, "CERT=\"-----BEGIN\nabc\n-----END\"\nPORT=1", "CERT=\"*\"\nPORT=1"},
		{Variables, "key = <<EOT\nabc\nEOT\nsize = 3", "key = \"*\"\nsize = 3"},
		{Variables, "NAMED=abc\nKNOWN_KEY=changeme", "NAMED=made-up\nKNOWN_KEY=changeme"},
		{Settings, "ignore-scripts=true\n//r.example.com/:_authToken=abc\nregistry=https://me:abc@r.example.com/", "ignore-scripts=true\n# //r.example.com/:_authToken=*\nregistry=https://me:*@r.example.com/"},
		{Settings, "npmScopes:\n  a:\n    npmAuthToken: \"abc\"", "npmScopes:\n  a:\n#     npmAuthToken: \"*\""},
		{Settings, `"//r.example.com/:_authToken" "abc"`, `# "//r.example.com/:_authToken" "*"`},
	} {
		m := Masker{Known: "KNOWN_KEY=changeme\n"}
		if strings.Contains(c.text, "NAMED") {
			m.Placeholders = map[string]string{"NAMED": "made-up"}
		}
		got, ok := strings.CutPrefix(string(m.Mask(c.kind, []byte(c.text))), header)
		if want := strings.ReplaceAll(c.want, "*", Placeholder); !ok || got != want {
			t.Errorf("%q became %q, want %q", c.text, got, want)
		}
	}
}

func TestNoTokenSurvives(t *testing.T) {
	const token = "x7Kq9vLm2Zp4Rt8Wb3Nc"
	pieces := []string{"A=", "API_KEY=", "export B = ", "c: ", "#", " # ", `"`, "'", "\n", "\r\n", " ", "https://", "me:", "@host/", "?q=", "word", "\\", "<<EOT", "[", ",", token}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 12).Draw(t, "pieces"), "")
		masked := Masker{}.Mask(rapid.SampledFrom([]Kind{Variables, Script}).Draw(t, "kind"), []byte(text))
		if masked == nil && strings.Contains(text, token) || strings.Contains(string(masked), token) {
			t.Fatalf("%q became %q", text, masked)
		}
	})
}
