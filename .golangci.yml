version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # The layers of CONTRIBUTING.md, from the top. Each rule keeps one layer from the files beneath it.
    depguard:
      rules:
        test:
          files: ["${base-path}/internal/{cli,run,serve,ui,session,agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/test, desc: "test support stays out of the binary" }
        cli:
          files: ["${base-path}/internal/{run,serve,ui,session,agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/cli, desc: "only commands parse flags and print, so nothing builds on them" }
        run:
          files: ["${base-path}/internal/{serve,ui,session,agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/run, desc: "what run shares with serve belongs in session" }
        serve:
          files: ["${base-path}/internal/{ui,session,agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/serve, desc: "what serve shares with run belongs in session" }
        ui:
          files: ["${base-path}/internal/{session,agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/ui, desc: "the page only shows what other packages compute" }
        session:
          files: ["${base-path}/internal/{agent,workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/session, desc: "a session wires the layers below together, so they must work without one" }
        agent:
          files: ["${base-path}/internal/{workspace,rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/agent, desc: "the layers below must work for any program, not only for known agents" }
        workspace:
          files: ["${base-path}/internal/{rules,logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/workspace, desc: "policy, logs and the proxy must work where there is no workspace" }
        rules:
          files: ["${base-path}/internal/{logs,credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/rules, desc: "enforcing a policy must not depend on the tools that write one" }
        logs:
          files: ["${base-path}/internal/{credential,network,secret,explain,format,util}/**", "${base-path}/{proxy,broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/logs, desc: "code that writes events must not depend on code that reads them" }
        proxy:
          files: ["${base-path}/internal/{credential,network,secret,explain,format,util}/**", "${base-path}/{broker,dnsfilter,policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/proxy, desc: "credentials and name resolution must work without a proxy" }
        broker:
          files: ["${base-path}/internal/{credential,network,secret,explain,format,util}/**", "${base-path}/{policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/broker, desc: "the broker and the DNS filter are built from the layers below" }
            - { pkg: github.com/postern/postern/dnsfilter, desc: "the broker and the DNS filter are built from the layers below" }
        credential:
          files: ["${base-path}/internal/{network,secret,explain,format,util}/**", "${base-path}/{policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/credential, desc: "dialling and secret storage are the same for every kind of credential" }
        network:
          files: ["${base-path}/internal/{secret,explain,format,util}/**", "${base-path}/{policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/network, desc: "the layers below never open a connection for the sandbox" }
        secret:
          files: ["${base-path}/internal/{explain,format,util}/**", "${base-path}/{policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/secret, desc: "policies and messages must not be able to hold a secret value" }
        explain:
          files: ["${base-path}/internal/{format,util}/**", "${base-path}/{policy,audit,sandbox}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/explain, desc: "a decision is a value, and is put into words above it" }
        core:
          files: ["${base-path}/internal/{format,util}/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/policy, desc: "formats and plumbing know nothing of policies, logs or sandboxes" }
            - { pkg: github.com/postern/postern/audit, desc: "formats and plumbing know nothing of policies, logs or sandboxes" }
            - { pkg: github.com/postern/postern/sandbox, desc: "formats and plumbing know nothing of policies, logs or sandboxes" }
        format:
          files: ["${base-path}/internal/util/**", "!$test"]
          deny:
            - { pkg: github.com/postern/postern/internal/format, desc: "plumbing knows no file format" }
    exhaustive:
      default-signifies-exhaustive: true
  exclusions:
    rules:
      # Closing and cleaning up, and printing to a terminal or a buffer. Code that
      # writes a file checks Close by itself.
      - linters: [errcheck]
        text: Error return value of `(.*\.Close|os\.Remove(All)?|fmt\.Fprint(f|ln)?)` is not checked
formatters:
  enable:
    - gofumpt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
