PREFIX ?= $(HOME)/.local
GOLANGCI_LINT ?= golangci-lint
DIST ?= dist
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZ ?= .
FUZZTIME ?= 5m
GUESTS ?= amd64/6.1 amd64/6.12 arm64/6.1 arm64/6.12

STAMP = -X github.com/postern/postern/internal/cli.stampedVersion=$(shell packaging/version.sh)

E2E = ./internal/test/e2e
# Each directory below it is an area. make test runs boundary, and make bench runs bench.
# The area "external" is the unit tests named TestExternal..., which run programs such as python3.
AREA ?= $(filter-out boundary bench $(EXCEPT),$(patsubst $(E2E)/%/main_test.go,%,$(wildcard $(E2E)/*/main_test.go)) external)
AREA_PACKAGES = $(addprefix $(E2E)/,$(filter-out external,$(AREA)))
EXTERNAL_PACKAGES = $(if $(filter external,$(AREA)),$(sort $(dir $(shell grep -rl --include='*_test.go' '^func TestExternal' .))))
# RACE=1 tests a binary that is built with the race detector, which needs gcc.
BINARY = $(if $(RACE),bin/race/postern,bin/postern)

# Tests run postern as other users, who may be unable to enter this checkout, so they get a copy.
# Go can't tell when that binary has changed, so it must not reuse a result.
GO_TEST = dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && chmod 755 "$$dir" && install -m 755 $(BINARY) "$$dir" && \
	POSTERN_TEST_BINARY="$$dir/postern" go test -trimpath -count=1
# Areas run one after another (-p 1), because the tests of one area already use every core.
BENCH = @$(GO_TEST) -p 1 -timeout 1h $(E2E)/... -run '^$$' -bench

export CGO_ENABLED = 0

.PHONY: build bin/postern bin/race/postern install dist demo preflight test e2e test-vm fuzz soak bench lint clean

build: bin/postern

bin/postern:
	go build -trimpath -ldflags='-s -w $(STAMP)' -o $@ ./cmd/postern

bin/race/postern:
	CGO_ENABLED=1 go build -trimpath -race -ldflags='$(STAMP)' -o $@ ./cmd/postern

install: build
	install -D -m 755 bin/postern "$(DESTDIR)$(PREFIX)/bin/postern"

dist:
	packaging/dist.sh "$(DIST)" $(TARGETS)

demo: build
	go build -trimpath -o bin/demo-api ./examples/demo/api
	@examples/demo/demo.sh

# Where the sandbox can't start, its tests would all skip. This stops with the remedy instead.
preflight:
	@advice=$$(go run -trimpath ./internal/test/testnet/preflight) && [ -z "$$advice" ] || { echo "$$advice" >&2; exit 1; }

# The unit tests, and the real binary at its main job. They need only Go, make, git and curl.
test: preflight $(BINARY)
	@$(GO_TEST) -skip '^TestExternal' $(E2E)/boundary $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v /internal/test/e2e/)

# The other tests, which need the programs of .ci/install. AREA and EXCEPT choose areas,
# and RUN and SKIP choose tests, as in: make e2e AREA=network RUN=SOCKS
e2e: preflight $(BINARY)
	@$(if $(AREA_PACKAGES),$(GO_TEST) -p 1 -timeout 20m -run '$(RUN)' -skip '$(SKIP)' $(AREA_PACKAGES))
	@$(if $(EXTERNAL_PACKAGES),go test -trimpath -count=1 -run '$(or $(RUN),^TestExternal)' -skip '$(SKIP)' $(EXTERNAL_PACKAGES))

# Tests on Debian's own kernels with systemd, in QEMU, which .ci/install installs. GUESTS chooses architectures and kernels,
# and FORM and RUN choose tests, as in: make test-vm GUESTS=amd64/6.1 FORM=short
test-vm:
	@FORM='$(FORM)' RUN='$(RUN)' $(E2E)/vm/run.sh $(GUESTS)

fuzz:
	@packaging/fuzz.sh "$(FUZZTIME)" "$(FUZZ)"

# It lasts ten minutes, or as long as POSTERN_SOAK says.
soak: RACE = 1
soak: bin/race/postern
	$(BENCH) Soak -benchtime 1x

# It needs .ci/install and .ci/peers, an idle machine, and 4 GB of temporary space.
bench: $(BINARY)
	go test ./policy -run '^$$' -bench 'Decision|Check'
	$(BENCH) Startup -benchtime 100x
	$(BENCH) 'WorkspaceSize|Hook' -benchtime 50x
	$(BENCH) 'LargeRepository|ShortPrograms|RecordedCheckout' -benchtime 5x
	$(BENCH) 'AppendAmongSiblings|HeldChanges' -benchtime 1x
	$(BENCH) 'Recorded(Execs|Connections)|Gateway|ReplicaRequests' -benchtime 5x
	$(BENCH) 'Pgbench|TunnelBulk|TunnelCurl|InjectedBulk|NewConnections|InjectedRequests|NpmInstall|GoBuild' -benchtime 5x
	$(BENCH) 'SandboxRuntimeStarts|Sandboxes|Refusal|EventDelay|Reload|Terminal' -benchtime 5x
	$(BENCH) DockerRun -benchtime 50x
	$(BENCH) 'Tenfold|IdleTunnels|LargeReply|LargePush|LogBlocked|Runs|UI' -benchtime 1x

lint:
	go build ./...
	go vet ./...
	GOARCH=arm64 go vet ./...
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOOS=windows go vet ./...
	$(GOLANGCI_LINT) run

clean:
	rm -rf bin dist
