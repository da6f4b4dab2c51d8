CONFIG ?= sublet.yaml
LISTEN ?= 127.0.0.1:8080
FUZZTIME ?= 30s
CACHE ?= $(HOME)/.cache/sublet
export CONFIG CACHE

LINT_VERSION := v2.13.2
BULLMQ := test/frameworks/bullmq
NODE_CLIENT := clients/node
NODE_BENCH := bench/node
VENVS := $(patsubst %/requirements.txt,%/.venv/installed,$(wildcard test/frameworks/*/requirements.txt))
JAVA_APPS := test/frameworks/java
KAFKA_JARS := test/harness/kafkatest/target/classpath
DASHBOARD := internal/server/dashboard
BULK := $(dir $(wildcard ./*/*/bulk_test.go ./*/*/*/bulk_test.go))

.PHONY: run example build test test-frameworks lint cross fuzz generate bench clean

# Serve two apps and two tenants, and print their URLs.
run: build
	@scripts/install.sh server redis-cli
	@test -e "$$CONFIG" || bin/sublet init dev.auth dev.billing --tenants dev.billing --config "$$CONFIG" >/dev/null
	@exec bin/sublet serve --print-urls --config "$$CONFIG"

# Serve examples/invoices, with a throwaway PostgreSQL and gateway.
example:
	@scripts/install.sh server postgres
	go build -o bin/invoices-local ./examples/invoices/local
	@exec bin/invoices-local -listen '$(LISTEN)'

# Run six failures without and with sublet, and leave the dashboard open.
.PHONY: demo
demo: build
	@scripts/install.sh server
	@exec bin/sublet demo $(DEMOFLAGS)

build:
	go build -o bin/sublet ./cmd/sublet

# Most tests wait for servers, so more packages run at once than there may be cores, and the longest starts first.
# The race detector needs a C compiler. It would slow the tests in bulk_test.go files tenfold, so they run without it.
test:
	@scripts/install.sh cc redis-cli
	@scripts/install.sh postgres
	@scripts/install.sh nats-server
	@scripts/install-promtool.sh
	scripts/with-servers.sh go test -race -p 3 $(TESTFLAGS) ./test/binary ./...
	scripts/with-servers.sh go test -run '^TestBulk' $(TESTFLAGS) $(BULK)

# Workers spend most of their time waiting, so more tests run at once than there may be cores.
test-frameworks: $(BULLMQ)/node_modules/.package-lock.json $(NODE_CLIENT)/node_modules/.package-lock.json $(VENVS)
	@scripts/install.sh laravel django sidekiq redis-cli prometheus-redis-exporter
	scripts/with-servers.sh go test -tags frameworks -count 1 -parallel 4 $(TESTFLAGS) ./test/frameworks

%/node_modules/.package-lock.json: %/package-lock.json
	@scripts/install.sh npm
	cd $* && npm ci

%/.venv/installed: %/requirements.txt
	@scripts/install.sh venv
	/usr/bin/python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --only-binary :all: --requirement $<
	touch $@

.PHONY: test-java
test-java: $(JAVA_APPS)/target/built
	scripts/with-servers.sh go test -tags frameworks,java -count 1 -parallel 2 -run '^TestJava' $(TESTFLAGS) ./test/frameworks

$(JAVA_APPS)/target/built: $(JAVA_APPS)/pom.xml $(shell find $(JAVA_APPS)/src -type f)
	@scripts/install.sh java
	rm -rf $(@D)
	MAVEN_OPTS="-XX:TieredStopAtLevel=1 $$MAVEN_OPTS" mvn --batch-mode --quiet --file $< compile dependency:copy-dependencies
	touch $@

# Numbered writes under faults. CHAOSFLAGS takes -seed, -length and -crashes=false.
# Then the read cache loses its safeguards one by one, and test/linearizable must notice.
.PHONY: chaos
chaos:
	scripts/with-servers.sh go test -tags chaos -count 1 -timeout 0 -v ./test/chaos $(CHAOSFLAGS)
	scripts/with-servers.sh go test -tags chaos -count 1 -v -run WithoutASafeguard ./test/linearizable

# The Kafka source, against real brokers. Its tests mostly wait, so all run at once.
.PHONY: test-kafka
test-kafka: $(KAFKA_JARS)
	@scripts/install.sh server java
	go test -tags kafka -count 1 -parallel 32 -run Kafka $(TESTFLAGS) ./internal/invalidation/source/kafka ./test/invalidation

$(KAFKA_JARS): test/harness/kafkatest/pom.xml
	@scripts/install.sh java
	mvn --batch-mode --quiet --file $< dependency:build-classpath -Dmdep.outputFile='$(abspath $@)'
	touch $@

.PHONY: test-browser
test-browser:
	@scripts/install.sh server chromium
	go test -C test/browser -count 1 $(TESTFLAGS) .

# The compiler is quicker when it collects garbage less often.
lint cross: export GOGC := 400

lint: $(DASHBOARD)/node_modules/.package-lock.json $(NODE_CLIENT)/node_modules/.package-lock.json
	cd $(NODE_CLIENT) && npm run --silent check
	cd $(DASHBOARD) && npm run --silent check
	go vet -tags frameworks,java,chaos,kafka ./...
	@"$$CACHE/bin/golangci-lint" version 2>/dev/null | grep -qF ' $(LINT_VERSION:v%=%) ' || \
		GOBIN="$$CACHE/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	"$$CACHE/bin/golangci-lint" run --build-tags frameworks,java,chaos,kafka
	for module in test/browser bench/library; do (cd $$module && go vet ./... && "$$CACHE/bin/golangci-lint" run) || exit; done

# Nothing built here is run, so the compiler skips inlining and debug data.
cross:
	GOOS=darwin GOARCH=arm64 go build -gcflags 'all=-l -dwarf=false' ./...
	GOOS=windows GOARCH=amd64 go build -gcflags 'all=-l -dwarf=false' ./...

# Runs every fuzzer for FUZZTIME, one after another. FUZZ picks some by name, as in FUZZ=Reply.
fuzz:
	@scripts/install.sh server
	@grep -rHo --include '*_test.go' --exclude-dir node_modules '^func Fuzz[A-Za-z0-9_]*' . | grep ':func .*$(FUZZ)' | sort | \
	while IFS=': ' read -r file _ name; do \
		echo "$$name in $${file%/*}"; \
		go test -C "$${file%/*}" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $(TESTFLAGS) || exit; \
	done

generate:
	scripts/with-servers.sh go generate ./...

# BENCHFLAGS takes what `go run ./bench -help` lists.
bench: $(BULLMQ)/node_modules/.package-lock.json $(NODE_BENCH)/node_modules/.package-lock.json $(KAFKA_JARS)
	@scripts/install.sh server redis-benchmark nutcracker postgres nats-server java
	go run ./bench $(BENCHFLAGS)

# Archives and Debian packages. VERSION defaults to what git says, and PLATFORMS to all six.
.PHONY: dist
dist:
	rm -rf dist
	go run ./packaging $(if $(VERSION),-version '$(VERSION)') $(if $(PLATFORMS),-platforms '$(PLATFORMS)')

clean:
	rm -rf bin dist
