overlay: 1.0.0
info: {title: What the Go generator must not see, version: "1"}
actions:
  - description: It would make a constant "<nil>" of an enum's null.
    target: $.components.schemas.ReasonCode.enum[?@ == null]
    remove: true
  - description: It would give DeleteModel one more argument. WithVersion stands in for it.
    target: $.paths['/v1/models/{name}'].delete.parameters
    remove: true
