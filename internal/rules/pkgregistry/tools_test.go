package pkgregistry

import "testing"

func TestGo(t *testing.T) {
	runCases(t, "go", []settingsCase{
		{"no settings", nil, nil, `allow https://default.test/a.test/%21b/@v/list
			allow https://sum.test/lookup/a.test/b@v1.0.0
			deny https://sum.test/other
			deny PUT https://default.test/a
			says "direct" reaches only`},
		{
			"a list", nil,
			[]string{"GOPROXY= me:SECRET@a.test/go/ |http://b.test:81,,file:///modules,direct,https://late.test", "GOPRIVATE=*.corp.test"},
			`allow https://a.test/go/x
			allow http://b.test:81/x
			deny https://late.test/x
			says GOPROXY = "https://a.test/go|http://b.test:81,file:///modules,direct"
			says GOPRIVATE = "*.corp.test"
			says GOPROXY has a password`,
		},
		{"off", nil, []string{"GOPROXY=off"}, "deny https://default.test/x\ndeny https://sum.test/latest"},
		{"no checksums", nil, []string{"GOSUMDB=off"}, "allow https://default.test/x\ndeny https://sum.test/latest"},
		{
			"a mirror of checksums",
			map[string]string{".config/go/env": `GOSUMDB="sum.test+00+AA https://me:SECRET@a.test/sum"`},
			nil,
			"allow https://a.test/sum/tile/8/0/1\ndeny https://sum.test/latest\nsays GOSUMDB has a password",
		},
		{"a file in the workspace", map[string]string{"app/env": "GOPROXY=https://project.test"}, []string{"GOENV=~/app/env"}, "deny https://project.test/x"},
		{"a file elsewhere", map[string]string{"own/env": "GOPROXY=https://project.test"}, []string{"GOENV=~/own/env"}, "allow https://project.test/x"},
		{"a bad URL", nil, []string{"GOPROXY=https://me:SECRET"}, "error a URL in GOPROXY is not a valid"},
		{"HCL in a value", nil, []string{"GOPRIVATE=${x}%{y}"}, "allow https://default.test/x"},
		{"go fails", map[string]string{"bin/go": "echo SECRET; echo SECRET >&2; exit 3"}, nil, "error exit status 3"},
		{"go babbles", map[string]string{"bin/go": "echo SECRET"}, nil, "error did not report its settings"},
	})
}

func TestApt(t *testing.T) {
	runCases(t, "apt", []settingsCase{
		{"both formats", map[string]string{
			"apt/sources.list": `deb [ arch=amd64 signed-by=/k ] http://a.test/debian stable main # ours
				# deb http://me:SECRET@old.test/ stable main
				deb-src https://me:SECRET@b.test:8443/$(ARCH)/ ./
				deb file:/srv ./
				deb mirror+file:~/apt/mirrors stable main`,
			"apt/mirrors":                    "# ours\nhttp://mirror.test/d\tpriority:1\n",
			"apt/sources.list.d/a.sources":   "Types: deb\nuris: http://c.test/x\n# also\n http://d.test/y/\n\nEnabled: no\nURIs: http://off.test/\n",
			"apt/sources.list.d/a.list.save": "deb http://saved.test/ stable main",
		}, nil, `allow http://a.test/debian/pool/main/g/g%2b%2b_1%3a1_all.deb
			allow https://b.test:8443/amd64/./Packages
			allow http://mirror.test/d/x
			allow http://c.test/x/x
			allow http://d.test/y/x
			deny http://a.test/other
			deny PUT http://a.test/debian/x
			deny http://old.test/
			deny http://off.test/
			deny http://saved.test/
			says not http or https
			inside deb-src https://b.test:8443/`},
		{"no sources", nil, nil, "error apt has no sources"},
		{
			"mirrors in the workspace",
			map[string]string{"apt/sources.list": "deb mirror+file:~/app/m s main", "app/m": "http://project.test/"},
			nil,
			"error the sandbox can change ~/app/m",
		},
	})
}

func TestConda(t *testing.T) {
	const want = `allow https://alias.test/mirror/any/noarch/repodata.json
		allow https://b.test/private/noarch/a.conda
		allow https://main.test/pkgs/main/noarch/a.conda
		allow https://x.test/c/x/noarch/a.conda
		deny https://x.test/c/y/noarch/a.conda
		deny POST https://alias.test/mirror/upload
		says has a password or token
		inside "channels":["named","https://b.test/private"]
		inside "custom_channels":{"x":"https://x.test/c"}`
	const channels = `"channels": ["named", "https://me:SECRET@b.test/t/SECRET/private"]`
	runCases(t, "conda", []settingsCase{
		{"conda", map[string]string{"bin/conda": `echo '{` + channels + `,
			"channel_alias": {"scheme": "https", "location": "alias.test/mirror", "name": "", "auth": "me:SECRET", "token": null},
			"default_channels": [{"scheme": "https", "location": "main.test", "name": "pkgs/main", "token": "SECRET"}],
			"custom_channels": {"x": {"scheme": "https", "location": "x.test/c", "name": "x"}},
			"custom_multichannels": {"defaults": [], "local": []}}'`}, nil, want},
		{"micromamba", map[string]string{"bin/micromamba": `echo '{` + channels + `, "channel_alias": "https://alias.test/mirror",
			"default_channels": ["https://main.test/pkgs/main"], "custom_channels": {"x": "https://x.test/c"}, "log_history": []}'`}, nil, want},
		{
			"a variable",
			map[string]string{"bin/mamba": `echo "{\"channel_alias\": \"$CONDA_CHANNEL_ALIAS\"}"`},
			[]string{"CONDA_CHANNEL_ALIAS=https://me:SECRET@a.test"},
			"allow https://a.test/x\nsays has a password",
		},
		{
			"an environment in the workspace",
			map[string]string{"bin/conda": `echo "{\"channel_alias\": \"https://a.test$CONDA_PREFIX\"}"`},
			[]string{"CONDA_PREFIX=~/app/env"},
			"allow https://a.test/x\nsays CONDA_PREFIX is ignored",
		},
		{"none installed", nil, nil, "error conda or mamba or micromamba is not on PATH"},
	})
}
