VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
GO ?= go
# go-nvml wraps functions that NVIDIA has deprecated, and would print a warning for each.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
# gRPC's trace page needs text/template, whose reflection keeps every method in the binary: 5 MB of an idle server.
TAGS = -tags grpcnotrace
ARCHS ?= amd64 arm64
# Without -trimpath, a release reuses what other builds have compiled.
DISTFLAGS ?= -trimpath

.PHONY: build run test generate install dist wheel clean

build:
	$(GO) build $(TAGS) -ldflags '-X main.release=$(VERSION)' -o bin/tensord ./cmd/server

# make run ARGS='--addr 127.0.0.1:9000'
run: build
	exec bin/tensord serve $(ARGS)

# Ends with the tests that were skipped, and why.
test:
	$(GO) run ./internal/testing/testreport $(GO) test -json $(TESTFLAGS) ./...

# ZOO holds what `bench/zoo.py DIR minilm bert` exports. PYTHON needs PyTorch and aiohttp.
.PHONY: bench-serve
bench-serve: build
	$(GO) build -o bin/bench-serve ./bench/serve
	$(or $(PYTHON),python3) bench/serve_peer.py minilm:1 8101 & small=$$!; \
	$(or $(PYTHON),python3) bench/serve_peer.py bert:32 8102 & large=$$!; \
	trap 'kill $$small $$large' EXIT; \
	bin/bench-serve -models '$(or $(ZOO),zoo)' -peers 127.0.0.1:8101,127.0.0.1:8102 -peer-wait 1m $(ARGS)
	$(or $(PYTHON),python3) bench/packed_peer.py 4096 8192 16384

# Exports the models into ZOO if they are not there. PYTHON needs PyTorch with CUDA.
.PHONY: bench-gpu
bench-gpu: build
	$(or $(PYTHON),python3) bench/gpu.py bin/tensord '$(or $(ZOO),zoo)' $(ARGS)

# Exports the models into ZOO if they are not there, with a TORCH_PYTHON that has PyTorch. PYTHON needs ONNX Runtime.
.PHONY: bench-cpu
bench-cpu: build
	PYTHONPATH=bench $(or $(TORCH_PYTHON),$(PYTHON),python3) bench/cpu/export.py '$(or $(ZOO),bin/zoo)'
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(or $(PYTHON),python3) bench/cpu/against_peers.py --zoo '$(or $(ZOO),bin/zoo)' $(ARGS)

# MODEL is an ONNX file that takes an image as [1, 3, height, width]. PYTHON needs what api/python needs.
.PHONY: bench-clients
bench-clients: build
	$(GO) build -o bin/bench-clients ./bench/clients
	npm ci --silent && npm run --silent generate && npx tsc -p api/typescript
	for what in gibibyte $(MODEL); do PYTHONPATH=bench:api/python $(or $(PYTHON),python3) bench/clients/measure.py bin/tensord $$what || exit; done

generate:
	$(GO) generate ./...

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/tensord '$(DESTDIR)$(PREFIX)/bin/tensord'

dist:
	GO='$(GO)' TAGS='$(TAGS)' DISTFLAGS='$(DISTFLAGS)' VERSION='$(VERSION)' release/archives.sh $(ARCHS)

wheel:
	$(or $(PYTHON),python3) -m pip wheel --quiet --no-deps --wheel-dir dist ./api/python

clean:
	rm -rf bin dist
