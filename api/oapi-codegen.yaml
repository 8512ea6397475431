package: api
output: api.gen.go
generate:
  models: true
  client: true
compatibility:
  # Or a new enum could rename the constants of an old one.
  always-prefix-enum-values: true
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  response-type-suffix: Reply
  overlay:
    path: overlay.yaml
