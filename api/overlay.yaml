overlay: 1.0.0
info: {title: What the Go generator must not see, version: "1"}
actions:
  - description: It would make a constant "<nil>" of an enum's null.
    target: $.components.schemas.ReasonCode.enum[?@ == null]
    remove: true
