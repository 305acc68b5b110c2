PREFIX ?= $(HOME)/.local
GOLANGCI_LINT ?= golangci-lint
DIST ?= dist
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZ ?= .
FUZZTIME ?= 5m
BENCH = go test ./internal/test/e2e -timeout 1h -run '^$$' -bench

export CGO_ENABLED = 0

.PHONY: build install dist demo test fuzz soak bench lint clean

build:
	go build -trimpath -ldflags='-s -w' -o bin/postern ./cmd/postern

install: build
	install -D -m 755 bin/postern "$(DESTDIR)$(PREFIX)/bin/postern"

dist:
	packaging/dist.sh "$(DIST)" $(TARGETS)

demo: build
	go build -o bin/demo-api ./examples/demo/api
	@examples/demo/demo.sh

# The tests in internal/test/e2e build the binary themselves, so Go can't know when to reuse a result.
test:
	@advice=$$(go run ./internal/test/testnet/preflight) && [ -z "$$advice" ] || { echo "$$advice" >&2; exit 1; }
	go test -count=1 -timeout 40m ./...

fuzz:
	@packaging/fuzz.sh "$(FUZZTIME)" "$(FUZZ)"

# Ten minutes, or POSTERN_SOAK. The race detector needs gcc.
soak:
	CGO_ENABLED=1 go build -race -o bin/race/postern ./cmd/postern
	POSTERN_TEST_BINARY="$(CURDIR)/bin/race/postern" $(BENCH) Soak -benchtime 1x

# It needs .ci/install and .ci/peers, an idle machine, and 4 GB of temporary space.
bench:
	go build -o bin/loadgen ./internal/test/loadgen
	go test ./policy -run '^$$' -bench Decision
	$(BENCH) Startup -benchtime 100x
	$(BENCH) 'WorkspaceSize|Hook' -benchtime 50x
	$(BENCH) 'Recorded(Execs|Connections)|Gateway|ReplicaRequests' -benchtime 5x
	$(BENCH) 'TunnelBulk|InjectedBulk|NewConnections|InjectedRequests|NpmInstall|GoBuild' -benchtime 5x
	$(BENCH) 'SandboxRuntimeStarts|Sandboxes|Refusal|EventDelay|Reload' -benchtime 5x
	$(BENCH) 'IdleTunnels|LargeReply|LargePush|LogBlocked|Runs|UI' -benchtime 1x

lint:
	go build ./...
	go vet ./...
	GOARCH=arm64 go vet ./...
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOOS=windows go vet ./...
	$(GOLANGCI_LINT) run

clean:
	rm -rf bin dist
