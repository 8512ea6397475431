version: "2"

linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    misspell:
      locale: ""
    nolintlint:
      require-explanation: true
      require-specific: true
    # The layers of docs/architecture.md. Tests may reach across them.
    depguard:
      rules:
        leaves:
          files: ["**/tensor/*.go", "**/events/*.go", "**/api/*.go", "**/web/*.go", "**/plan/*.go", "**/internal/ir/*.go", "**/internal/fault/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/tensord/tensord/tensor
            - github.com/tensord/tensord/internal/jsonscan
          deny:
            - {pkg: github.com/tensord/tensord/, desc: this package stands below the others}
        lowerings:
          files: ["**/internal/onnx/*.go", "**/internal/ops/*.go", "**/internal/transformer/*.go", "**/internal/decoder/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/tensord/tensord/tensor
            - github.com/tensord/tensord/internal/ir
            - github.com/tensord/tensord/internal/decoder
            - github.com/tensord/tensord/internal/onnx
            - github.com/tensord/tensord/internal/mapped
          deny:
            - {pkg: github.com/tensord/tensord/, desc: a lowering knows only the graph}
        backends:
          files: ["**/internal/backend/*.go", "**/internal/compile/*.go", "**/internal/cpu/**/*.go", "**/internal/cpu/*.go", "**/internal/store/*.go", "**/cuda/**/*.go", "**/cuda/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/engine, desc: the engine stands above}
            - {pkg: github.com/tensord/tensord/internal/models, desc: models stand above}
            - {pkg: github.com/tensord/tensord/internal/sched, desc: queues stand above}
            - {pkg: github.com/tensord/tensord/internal/service, desc: the service stands above}
            - {pkg: github.com/tensord/tensord/internal/onnx, desc: below the engine there are only primitives}
            - {pkg: github.com/tensord/tensord/internal/ops, desc: below the engine there are only primitives}
            - {pkg: github.com/tensord/tensord/handlers, desc: handlers stand above}
        bind-and-trace:
          files: ["**/internal/engine/bind/*.go", "**/internal/engine/trace/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/backend, desc: a graph is the same for every device}
            - {pkg: github.com/tensord/tensord/internal/compile, desc: a graph is the same for every device}
        engine:
          files: ["**/internal/engine/*.go", "**/internal/engine/**/*.go", "**/internal/runner/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/sched, desc: queues stand above}
            - {pkg: github.com/tensord/tensord/internal/models, desc: a request brings what resolves its model steps}
            - {pkg: github.com/tensord/tensord/internal/service, desc: the service stands above}
            - {pkg: github.com/tensord/tensord/handlers, desc: handlers stand above}
        sched:
          files: ["**/internal/sched/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/models$, desc: the repository stands above}
            - {pkg: github.com/tensord/tensord/internal/service, desc: the service stands above}
            - {pkg: github.com/tensord/tensord/handlers, desc: handlers stand above}
        models:
          files: ["**/internal/models/*.go", "**/internal/models/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/service, desc: the service stands above}
            - {pkg: github.com/tensord/tensord/handlers, desc: handlers stand above}
        no-concrete-backend:
          files: ["**/internal/engine/*.go", "**/internal/sched/*.go", "**/internal/service/*.go", "**/internal/models/*.go", "**/internal/runner/*.go", "**/internal/compile/*.go", "**/internal/store/*.go", "**/handlers/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/cuda, desc: only cmd/server names a backend}
            - {pkg: github.com/tensord/tensord/internal/cpu, desc: only cmd/server names a backend}
        codecs:
          files: ["**/handlers/*.go", "**/internal/grpcapi/*.go", "**/internal/oip/*.go", "**/internal/runjson/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/internal/ir, desc: a codec goes through the service}
            - {pkg: github.com/tensord/tensord/internal/compile, desc: a codec goes through the service}
            - {pkg: github.com/tensord/tensord/internal/sched, desc: a codec goes through the service}
        service:
          files: ["**/internal/service/*.go", "!$test"]
          deny:
            - {pkg: github.com/tensord/tensord/handlers, desc: the service knows no transport}
            - {pkg: github.com/tensord/tensord/internal/grpcapi, desc: the service knows no transport}
            - {pkg: github.com/go-chi/chi, desc: the service knows no transport}
            - {pkg: github.com/gorilla/websocket, desc: the service knows no transport}
            - {pkg: github.com/tensord/tensord/internal/ir, desc: the service goes through the engine}
            - {pkg: github.com/tensord/tensord/internal/compile, desc: the service goes through the engine}
  exclusions:
    generated: strict
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
