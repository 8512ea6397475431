openapi: 3.0.3
info:
  title: tensord
  version: "1"
  license: {name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0"}
  description: |
    Named tensors that stay on a GPU between calls, chains of operations and models that run on them,
    and an account in every answer of where it ran and why.

    A request needs no Content-Type, and may be compressed with `gzip` or `deflate`. On `/v1`, an unknown
    field or query parameter is a 400. `x-role` names the least role of a key for each operation,
    and `x-setup` a request that its example needs first.
servers:
  - url: http://127.0.0.1:8000
security:
  - apiKey: []
  - {}
tags:
  - {name: tensors, description: Named tensors and sessions}
  - {name: computing, description: "Operators, runs and plans"}
  - {name: models, description: ONNX models and saved graphs}
  - {name: tasks, description: "Texts and images, on the routes of OpenAI, Text Embeddings Inference and Cohere"}
  - {name: generation, description: "Text from language models, on OpenAI's routes"}
  - {name: protocol, description: "The Open Inference Protocol, as Triton speaks it"}
  - {name: devices, description: "Devices, their health and their events"}
  - {name: server, description: The server itself}

paths:
  /v1/tensors:
    get:
      operationId: listTensors
      tags: [tensors]
      x-role: read
      summary: List tensors by name
      description: With X-Session, only the session's own.
      parameters:
        - $ref: "#/components/parameters/Session"
        - {name: prefix, in: query, description: Only names that start so., schema: {type: string}}
        - {name: limit, in: query, description: "Size of the page, 1,000 if left out and 10,000 at most.", schema: {type: integer, minimum: 1}}
        - {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
      responses:
        "200":
          description: A page of tensors.
          content: {application/json: {schema: {$ref: "#/components/schemas/TensorList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tensors/{name}:
    parameters:
      - $ref: "#/components/parameters/TensorName"
      - $ref: "#/components/parameters/Session"
    put:
      operationId: putTensor
      tags: [tensors]
      x-role: use
      summary: Upload a tensor
      description: |
        The body is JSON, npy, safetensors, CSV or TSV, recognised by content, or raw bytes.
        It replaces a tensor of that name in one step.
      parameters:
        - {name: format, in: query, description: Needed only for raw bytes., schema: {$ref: "#/components/schemas/Format"}}
        - name: dtype
          in: query
          description: The type of raw bytes, or the type to convert to. Fractions round to a float type; any other change of a value is a 400.
          schema: {$ref: "#/components/schemas/DType"}
        - {name: shape, in: query, description: "The shape of raw bytes, such as `2,3`; empty for rank 0.", allowEmptyValue: true, schema: {type: string}}
        - {name: key, in: query, description: The tensor to take from a safetensors file that holds several., schema: {type: string}}
        - {name: delimiter, in: query, description: What separates the cells of a CSV file., schema: {$ref: "#/components/schemas/Delimiter"}}
        - {name: decimal, in: query, description: The decimal mark of a CSV file., schema: {$ref: "#/components/schemas/DecimalMark"}}
        - {name: header, in: query, description: Whether a CSV file has a row of column names., schema: {type: boolean}}
        - {name: skip, in: query, description: The number of lines to leave out at the top of a CSV file., schema: {type: integer, minimum: 0}}
        - {name: columns, in: query, description: "The columns to read from a CSV file, by name or by number from 1, such as `Q1,Q2` or `2-4,7-`.", schema: {type: string}}
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/TTL"
        - $ref: "#/components/parameters/Persist"
        - $ref: "#/components/parameters/IfMatch"
        - {name: If-None-Match, in: header, description: "`*` writes only if the name is free.", schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/InputTensor"}}
          application/octet-stream: {schema: {type: string, format: binary}}
          text/csv: {schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Stored"}
        "201": {$ref: "#/components/responses/Stored"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: getTensor
      tags: [tensors]
      x-setup: &withTensor {put: /v1/tensors/a, body: [[1, 2], [3, 4]]}
      x-role: read
      summary: Describe a tensor
      description: Moves no data.
      responses:
        "200":
          description: The tensor's description.
          headers: {ETag: {$ref: "#/components/headers/ETag"}}
          content: {application/json: {schema: {$ref: "#/components/schemas/TensorInfo"}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteTensor
      tags: [tensors]
      x-setup: *withTensor
      x-role: use
      summary: Delete a tensor
      parameters:
        - $ref: "#/components/parameters/IfMatch"
      responses:
        "204": {description: Deleted. Runs in flight keep the tensor until they end.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tensors/{name}/data:
    get:
      operationId: getTensorData
      tags: [tensors]
      x-setup: *withTensor
      x-role: use
      summary: Download a tensor
      description: npy has no bfloat16, and holds such a tensor as float32. CSV holds up to two axes.
      parameters:
        - $ref: "#/components/parameters/TensorName"
        - $ref: "#/components/parameters/Session"
        - {name: format, in: query, description: "If left out, Accept decides, and then JSON.", schema: {$ref: "#/components/schemas/Format"}}
        - {name: rows, in: query, description: "A slice of the first axis as in Python, such as `0:10` or `-5:`.", schema: {type: string}}
        - $ref: "#/components/parameters/Encoding"
        - {name: If-None-Match, in: header, description: An ETag that the client has already., schema: {type: string}}
      responses:
        "200":
          description: The tensor.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
            X-Tensor-Dtype: {schema: {$ref: "#/components/schemas/DType"}}
            X-Tensor-Shape: {description: "Such as `2,3`.", schema: {type: string}}
            X-Transfer-Bytes: {$ref: "#/components/headers/TransferBytes"}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Tensor"}}
            application/x-npy: {schema: {type: string, format: binary}}
            application/x-safetensors: {schema: {type: string, format: binary}}
            application/octet-stream: {schema: {type: string, format: binary}}
            text/csv: {schema: {type: string}}
        "304": {description: The tensor still has that version.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/sessions:
    get:
      operationId: listSessions
      tags: [tensors]
      x-role: admin
      summary: List sessions
      responses:
        "200":
          description: Every session.
          content: {application/json: {schema: {$ref: "#/components/schemas/SessionList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/sessions/{id}:
    delete:
      operationId: deleteSession
      tags: [tensors]
      x-setup: {put: /v1/tensors/scratch, body: [1], header: "X-Session: job-7"}
      x-role: use
      summary: End a session and delete its tensors
      parameters:
        - {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: job-7}
      responses:
        "204": {description: Ended.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/ops:
    get:
      operationId: listOps
      tags: [computing]
      x-role: read
      summary: List the operators
      responses:
        "200":
          description: Every operator.
          content: {application/json: {schema: {$ref: "#/components/schemas/OperatorList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/ops/{op}:
    post:
      operationId: runOp
      tags: [computing]
      x-setup: *withTensor
      x-role: use
      summary: Run one operator
      description: Its outputs are `result`, or `values` and `indices`.
      parameters:
        - {name: op, in: path, required: true, schema: {type: string}, example: matmul}
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/TTL"
        - $ref: "#/components/parameters/Persist"
        - $ref: "#/components/parameters/AnswerFormat"
        - $ref: "#/components/parameters/Encoding"
        - $ref: "#/components/parameters/RunHeaderLength"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/OpRequest"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200": {$ref: "#/components/responses/Ran"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/run:
    post:
      operationId: run
      tags: [computing]
      x-setup: *withTensor
      x-role: use
      summary: Run a chain of operators and models as one graph
      description: It reads its stored tensors at one instant. Its stores all happen or none do.
      parameters:
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/TTL"
        - $ref: "#/components/parameters/Persist"
        - $ref: "#/components/parameters/AnswerFormat"
        - $ref: "#/components/parameters/Encoding"
        - {name: profile, in: query, description: As in the body., schema: {type: boolean}}
        - $ref: "#/components/parameters/RunHeaderLength"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200": {$ref: "#/components/responses/Ran"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/stream:
    get:
      operationId: openStream
      tags: [computing]
      x-role: use
      summary: Open a WebSocket for runs, inferences and generated text
      description: |
        A text message is `{"id", "type": "run" | "infer" | "generate" | "cancel"}` with the fields of that route's body, and `model` for an
        inference. Its answer is that route's, or an error, with the `id`. A binary message is the length of such JSON in
        4 little-endian bytes, the JSON, and raw tensors. docs/streams.md has the rest.
      parameters:
        - $ref: "#/components/parameters/Session"
        - {name: session, in: query, description: "X-Session for a browser. With neither, the socket has a session that ends with it.", schema: {$ref: "#/components/schemas/Name"}}
      responses:
        "101": {description: The WebSocket is open.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/plan:
    post:
      operationId: planRun
      tags: [computing]
      x-setup: *withTensor
      x-role: use
      summary: Show the plan of a run, and run nothing
      parameters:
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/Arch"
        - $ref: "#/components/parameters/PlanFormat"
        - $ref: "#/components/parameters/RunHeaderLength"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200": {$ref: "#/components/responses/Planned"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/models:
    get:
      operationId: listModels
      tags: [models]
      x-role: read
      summary: List the models
      parameters:
        - $ref: "#/components/parameters/Session"
      responses:
        "200":
          description: Every model that is loaded, failed or in a repository.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/models/{name}:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    put:
      operationId: putModel
      tags: [models]
      x-role: admin
      summary: Upload a model
      description: |
        The body is an ONNX file, a tar or zip of one with its external data, or a saved graph, recognised by content.
        `{"hub": "OWNER/NAME"}` names a model of the Hugging Face Hub.
        With --data it is on disk before the answer.
        The query gives the defaults of its requests.
      parameters:
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - {name: version, in: query, description: "Adds this version beside the others. Without it the upload replaces them all, as version 1.", schema: {type: integer, format: int64, minimum: 1}}
        - {name: state, in: query, description: "`INPUT:OUTPUT`: that output of each step of a sequence feeds that input of the next. May be repeated.", schema: {type: array, items: {type: string}}}
        - {name: pin, in: query, description: Keeps its weights from being evicted., schema: {type: boolean}}
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SavedGraph"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: It replaced a model, without dropping a request.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelInfo"}}}
        "201":
          description: The name or the version is new.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelInfo"}}}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: getModel
      tags: [models]
      x-setup: &withModel {put: /v1/models/double, body: {inputs: {x: {dtype: float32, shape: [-1]}}, steps: [{op: mul, inputs: [x, 2], outputs: [out]}]}}
      x-role: read
      summary: Describe a model
      parameters:
        - $ref: "#/components/parameters/Session"
      responses:
        "200":
          description: Its state, and the tensors of its highest version.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelInfo"}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteModel
      tags: [models]
      x-setup: *withModel
      x-role: admin
      summary: Unload a model, and forget an uploaded one
      parameters:
        - {name: version, in: query, description: "Only this uploaded version. The highest of the others then answers by default.", schema: {type: integer, format: int64, minimum: 1}}
      responses:
        "204":
          description: Done. A repository's files stay.
        default: {$ref: "#/components/responses/Failure"}

  /v1/models/{name}/plan:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    get:
      operationId: planModel
      tags: [models]
      x-setup: *withModel
      x-role: read
      summary: Show a model's plan
      parameters:
        - $ref: "#/components/parameters/Session"
        - {name: shape, in: query, description: "An input's sizes, such as `x:1,128`. A variable size that no shape settles is 1.", schema: {type: array, items: {type: string}}}
        - {name: version, in: query, description: The highest if left out., schema: {type: string}}
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/Arch"
        - $ref: "#/components/parameters/PlanFormat"
      responses:
        "200": {$ref: "#/components/responses/Planned"}
        default: {$ref: "#/components/responses/Failure"}

  /v1/embeddings:
    post:
      operationId: createEmbeddings
      tags: [tasks]
      x-setup: &withEmbedder {put: /v1/models/embedder, body: {hub: sentence-transformers/all-MiniLM-L6-v2}, query: model=embedder}
      x-role: use
      summary: Embed texts or images, as OpenAI does
      parameters: &taskParameters
        - $ref: "#/components/parameters/TaskModel"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/EmbeddingsRequest"}}
      responses:
        "200":
          description: A vector for each input, in their order.
          headers: &taskHeaders
            X-Model: {$ref: "#/components/headers/Model"}
            X-Compute-Tokens: {$ref: "#/components/headers/ComputeTokens"}
            X-Truncated: {$ref: "#/components/headers/Truncated"}
            X-Backend-Requested: {$ref: "#/components/headers/BackendRequested"}
            X-Backend-Executed: {$ref: "#/components/headers/BackendExecuted"}
            X-Backend-Reason-Code: {$ref: "#/components/headers/BackendReasonCode"}
            X-Backend-Reason: {$ref: "#/components/headers/BackendReason"}
            X-Precision: {$ref: "#/components/headers/Precision"}
          content: {application/json: {schema: {$ref: "#/components/schemas/Embeddings"}}}
        default: {$ref: "#/components/responses/OpenAIFailure"}

  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      tags: [generation]
      x-setup: &withDecoder {put: /v1/models/writer, body: {hub: HuggingFaceTB/SmolLM2-135M-Instruct}, query: model=writer}
      x-role: use
      summary: Answer a chat, as OpenAI does
      description: The model's own template writes the prompt. Tool calls and constrained output are refused.
      parameters: *taskParameters
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}
      responses:
        "200":
          description: &generated "The answer. With `stream`, an event for each chunk and then `[DONE]`; an event with `error` ends it early. The headers come before the first token."
          headers: &generationHeaders
            X-Model: {$ref: "#/components/headers/Model"}
            X-Backend-Requested: {$ref: "#/components/headers/BackendRequested"}
            X-Backend-Executed: {$ref: "#/components/headers/BackendExecuted"}
            X-Backend-Reason-Code: {$ref: "#/components/headers/BackendReasonCode"}
            X-Backend-Reason: {$ref: "#/components/headers/BackendReason"}
            X-Precision: {$ref: "#/components/headers/Precision"}
          content:
            application/json: {schema: {$ref: "#/components/schemas/ChatCompletion"}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: "#/components/responses/OpenAIFailure"}

  /v1/completions:
    post:
      operationId: createCompletion
      tags: [generation]
      x-setup: *withDecoder
      x-role: use
      summary: Continue texts or token ids, as OpenAI does
      parameters: *taskParameters
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CompletionRequest"}}}
      responses:
        "200":
          description: *generated
          headers: *generationHeaders
          content:
            application/json: {schema: {$ref: "#/components/schemas/Completion"}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: "#/components/responses/OpenAIFailure"}

  /embed:
    post:
      operationId: embed
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Embed texts or images
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/EmbedRequest"}}
          image/*: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: A vector for each input.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/Vectors"}}}
        default: {$ref: "#/components/responses/Failure"}

  /embed_all:
    post:
      operationId: embedTokens
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Embed each token
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/EmbedTokensRequest"}}
      responses:
        "200":
          description: For each text, a vector for each token.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/TokenVectors"}}}
        default: {$ref: "#/components/responses/Failure"}

  /similarity:
    post:
      operationId: compareTexts
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Compare texts with one
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SimilarityRequest"}}
      responses:
        "200":
          description: The cosine of each.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/Vector"}}}
        default: {$ref: "#/components/responses/Failure"}

  /predict:
    post:
      operationId: predict
      tags: [tasks]
      x-setup: {put: /v1/models/classifier, body: {hub: distilbert/distilbert-base-uncased-finetuned-sst-2-english}, query: model=classifier}
      x-role: use
      summary: Classify texts or images, or predict for the rows of a table
      parameters:
        - $ref: "#/components/parameters/TaskModel"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - {name: top_k, in: query, description: "As in the body, for one that is an image.", schema: {type: integer}}
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/PredictRequest"}}
          text/csv: {schema: {type: string, description: A table with a header.}}
          image/*: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: The labels, best first. For a batch, a list of such lists. For a table, a record for each row.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/Predictions"}}}
        default: {$ref: "#/components/responses/Failure"}

  /rerank:
    post:
      operationId: rerankTexts
      tags: [tasks]
      x-setup: &withReranker {put: /v1/models/reranker, body: {hub: cross-encoder/ms-marco-MiniLM-L6-v2}, query: model=reranker}
      x-role: use
      summary: Rank texts by their relevance to a query
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}
      responses:
        "200":
          description: An array for `texts`, and an object for `documents`.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/AnyRanking"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/rerank:
    post:
      operationId: rerankV1
      tags: [tasks]
      x-setup: *withReranker
      x-role: use
      summary: Rank documents, as Cohere does
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}
      responses:
        "200":
          description: As /rerank.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/AnyRanking"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/rerank:
    post:
      operationId: rerankV2
      tags: [tasks]
      x-setup: *withReranker
      x-role: use
      summary: Rank documents, as Cohere does
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}
      responses:
        "200":
          description: As /rerank.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/AnyRanking"}}}
        default: {$ref: "#/components/responses/Failure"}

  /tokenize:
    post:
      operationId: tokenize
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Split texts into tokens
      parameters:
        - $ref: "#/components/parameters/TaskModel"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/TokenizeRequest"}}
      responses:
        "200":
          description: The tokens of each text.
          content: {application/json: {schema: {$ref: "#/components/schemas/Tokens"}}}
        default: {$ref: "#/components/responses/Failure"}

  /decode:
    post:
      operationId: decodeTokens
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Join tokens into texts
      parameters:
        - $ref: "#/components/parameters/TaskModel"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/DecodeRequest"}}
      responses:
        "200":
          description: A text for each list of ids.
          content: {application/json: {schema: {$ref: "#/components/schemas/Texts"}}}
        default: {$ref: "#/components/responses/Failure"}

  /info:
    get:
      operationId: getTaskInfo
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: read
      summary: Describe a model, as Text Embeddings Inference does
      parameters:
        - $ref: "#/components/parameters/TaskModel"
      responses:
        "200":
          description: Its task and its limits.
          content: {application/json: {schema: {$ref: "#/components/schemas/TaskInfo"}}}
        default: {$ref: "#/components/responses/Failure"}

  /health:
    get:
      operationId: getHealth
      tags: [server]
      x-role: none
      security: []
      summary: As /v2/health/ready
      responses:
        "200":
          description: The server should get requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2:
    get:
      operationId: getServerMetadata
      tags: [protocol]
      x-role: read
      summary: Name the server and its extensions
      responses:
        "200":
          description: The server.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServerMetadata"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/:
    get:
      operationId: getServerMetadataWithSlash
      tags: [protocol]
      x-role: read
      summary: The same as /v2
      responses:
        "200":
          description: The server.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServerMetadata"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/stats:
    get:
      operationId: getAllStatistics
      tags: [protocol]
      x-role: read
      summary: Statistics of all models
      responses:
        "200":
          description: An entry for each version that is served.
          content: {application/json: {schema: {$ref: "#/components/schemas/StatisticsList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    get:
      operationId: getModelMetadata
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Inputs and outputs
      parameters:
        - $ref: "#/components/parameters/Session"
      responses:
        "200":
          description: -1 is a variable size.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelMetadata"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/ready:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    get:
      operationId: getModelReadiness
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Readiness
      responses:
        "200":
          description: Ready. A model that is known and not served gives 400 `model_not_ready`.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelReadiness"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/config:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    get:
      operationId: getModelConfig
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Configuration
      responses:
        "200":
          description: The JSON form of config.pbtxt, completed from the graph.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelConfig"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/stats:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    get:
      operationId: getModelStatistics
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Statistics
      responses:
        "200":
          description: An entry for each version.
          content: {application/json: {schema: {$ref: "#/components/schemas/StatisticsList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/infer:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    post:
      operationId: inferModel
      tags: [protocol]
      x-setup: *withModel
      x-role: use
      summary: Inference
      parameters:
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/InferenceHeaderLength"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/TTL"
        - $ref: "#/components/parameters/Persist"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/InferRequest"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200": {$ref: "#/components/responses/Inferred"}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/versions/{version}:
    parameters:
      - $ref: "#/components/parameters/ModelName"
      - $ref: "#/components/parameters/ModelVersion"
    get:
      operationId: getVersionMetadata
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Inputs and outputs for one version
      parameters:
        - $ref: "#/components/parameters/Session"
      responses:
        "200":
          description: -1 is a variable size.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelMetadata"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/versions/{version}/ready:
    parameters:
      - $ref: "#/components/parameters/ModelName"
      - $ref: "#/components/parameters/ModelVersion"
    get:
      operationId: getVersionReadiness
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Readiness for one version
      responses:
        "200":
          description: Ready. A model that is known and not served gives 400 `model_not_ready`.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelReadiness"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/versions/{version}/config:
    parameters:
      - $ref: "#/components/parameters/ModelName"
      - $ref: "#/components/parameters/ModelVersion"
    get:
      operationId: getVersionConfig
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Configuration for one version
      responses:
        "200":
          description: The JSON form of config.pbtxt, completed from the graph.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelConfig"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/versions/{version}/stats:
    parameters:
      - $ref: "#/components/parameters/ModelName"
      - $ref: "#/components/parameters/ModelVersion"
    get:
      operationId: getVersionStatistics
      tags: [protocol]
      x-setup: *withModel
      x-role: read
      summary: Statistics for one version
      responses:
        "200":
          description: An entry for each version.
          content: {application/json: {schema: {$ref: "#/components/schemas/StatisticsList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/models/{name}/versions/{version}/infer:
    parameters:
      - $ref: "#/components/parameters/ModelName"
      - $ref: "#/components/parameters/ModelVersion"
    post:
      operationId: inferVersion
      tags: [protocol]
      x-setup: *withModel
      x-role: use
      summary: Inference for one version
      parameters:
        - $ref: "#/components/parameters/Session"
        - $ref: "#/components/parameters/InferenceHeaderLength"
        - $ref: "#/components/parameters/Device"
        - $ref: "#/components/parameters/Strict"
        - $ref: "#/components/parameters/Precision"
        - $ref: "#/components/parameters/TTL"
        - $ref: "#/components/parameters/Persist"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/InferRequest"}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200": {$ref: "#/components/responses/Inferred"}
        default: {$ref: "#/components/responses/Failure"}

  /v2/repository/index:
    post:
      operationId: indexRepository
      tags: [protocol]
      x-role: read
      summary: List the models and their states
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/IndexRequest"}}}
      responses:
        "200":
          description: An entry for each version; only a name for a model that was never loaded.
          content: {application/json: {schema: {$ref: "#/components/schemas/RepositoryIndex"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/repository/models/{name}/load:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    post:
      operationId: loadModel
      tags: [protocol]
      x-setup: *withModel
      x-role: admin
      summary: Load or reload a model
      description: |
        A reload drops no request, and one that fails keeps what is served.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/LoadRequest"}}}
      responses:
        "200":
          description: It is ready.
        default: {$ref: "#/components/responses/Failure"}

  /v2/repository/models/{name}/unload:
    parameters:
      - $ref: "#/components/parameters/ModelName"
    post:
      operationId: unloadModel
      tags: [protocol]
      x-setup: *withModel
      x-role: admin
      summary: Unload a model
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/UnloadRequest"}}}
      responses:
        "200":
          description: It takes no more requests. Those in flight are answered.
        default: {$ref: "#/components/responses/Failure"}

  /v1/devices:
    get:
      operationId: listDevices
      tags: [devices]
      x-role: read
      summary: List the devices, with their health and telemetry
      responses:
        "200":
          description: The GPUs that CUDA sees, the CPU, and the GPUs that only NVML sees.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeviceList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/devices/{id}/clear:
    post:
      operationId: clearDevice
      tags: [devices]
      x-role: admin
      summary: Bring a repaired device back
      description: The server asks NVML and runs a small kernel. If it does not agree, the answer is 409 `still_faulty` with the reason.
      parameters:
        - {name: id, in: path, required: true, description: The device's id or UUID., schema: {type: string}, example: cpu}
      responses:
        "200":
          description: The device takes work again.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeviceInfo"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/events:
    get:
      operationId: listEvents
      tags: [devices]
      x-role: read
      summary: Subscribe to events, or read their history
      description: |
        With a WebSocket upgrade, each message is one Event: `hello` first, then `gap` if events were missed,
        then those that match. A browser offers the subprotocols `bearer` and its key.
      parameters:
        - $ref: "#/components/parameters/EventTypes"
        - $ref: "#/components/parameters/EventDevice"
        - $ref: "#/components/parameters/EventSeverity"
        - $ref: "#/components/parameters/EventAfter"
      responses:
        "101": {description: The WebSocket is open.}
        "200":
          description: Without an upgrade, the events that the history has, oldest first.
          content: {application/json: {schema: {$ref: "#/components/schemas/EventList"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/events/next:
    get:
      operationId: nextEvent
      tags: [devices]
      x-role: read
      summary: Wait for one event
      description: A named device that is lost gives 410 `gpu_lost` once its events are read.
      parameters:
        - $ref: "#/components/parameters/EventTypes"
        - $ref: "#/components/parameters/EventDevice"
        - $ref: "#/components/parameters/EventSeverity"
        - $ref: "#/components/parameters/EventAfter"
        - {name: timeout_ms, in: query, description: "How long to wait. 0, the default, does not wait.", schema: {type: integer, minimum: 0}, example: 30000}
      responses:
        "200":
          description: The next event, or a `gap`.
          headers: {X-Event-Seq: {$ref: "#/components/headers/EventSeq"}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Event"}}}
        "204":
          description: No event came in time.
          headers: {X-Event-Seq: {$ref: "#/components/headers/EventSeq"}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/health/live:
    get:
      operationId: getLive
      tags: [server]
      x-role: none
      security: []
      summary: Whether the process should go on
      description: 503 `not_live` only after a sticky CUDA error or a stuck GPU. The process then exits by itself.
      responses:
        "200":
          description: It should.
          content: {application/json: {schema: {$ref: "#/components/schemas/Liveness"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v2/health/ready:
    get:
      operationId: getReady
      tags: [server]
      x-role: none
      security: []
      summary: Whether the server should get requests
      description: 503 `not_ready` when it is not live, during the first load, at shutdown, and under --strict with no usable GPU.
      responses:
        "200":
          description: It should.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: {$ref: "#/components/responses/Failure"}

  /metrics:
    get:
      operationId: getMetrics
      tags: [server]
      x-role: read
      summary: Metrics for Prometheus
      responses:
        "200":
          description: Prometheus's text format.
          content: {text/plain: {schema: {type: string}, example: 'tensord_fallbacks_total{reason="device_failed"} 0'}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/runtime:
    get:
      operationId: getRuntime
      tags: [server]
      x-role: read
      summary: Versions, processors and libraries
      description: Never fails, whatever is missing.
      responses:
        "200":
          description: What the server found.
          content: {application/json: {schema: {$ref: "#/components/schemas/Runtime"}}}
        default: {$ref: "#/components/responses/Failure"}

  /openapi.yaml:
    get:
      operationId: getSpec
      tags: [server]
      x-role: none
      security: []
      summary: This description
      responses:
        "200":
          description: OpenAPI 3.0.
          content: {application/yaml: {example: "openapi: 3.0.3"}}
        default: {$ref: "#/components/responses/Failure"}

  /:
    post:
      operationId: runOwnTask
      tags: [tasks]
      x-setup: *withEmbedder
      x-role: use
      summary: Do a model's own task, as an endpoint of Hugging Face does
      description: The body is that of /embed, /similarity, /predict or /rerank.
      parameters: *taskParameters
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/EmbedRequest"}}
          image/*: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: As that route answers, but the labels of a text always come as a batch.
          headers: *taskHeaders
          content: {application/json: {schema: {$ref: "#/components/schemas/AnyResult"}}}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: getDashboard
      tags: [server]
      x-role: none
      security: []
      summary: The dashboard
      responses:
        "200":
          description: Its page.
          content: {text/html: {schema: {type: string}, example: <!doctype html>}}
        "304": {description: The client has this version.}
        default: {$ref: "#/components/responses/Failure"}

  /static/{folder}/{file}:
    get:
      operationId: getDashboardFile
      tags: [server]
      x-role: none
      security: []
      summary: A file of the dashboard
      description: The names may change in any release.
      parameters:
        - {name: folder, in: path, required: true, schema: {type: string}, example: app}
        - {name: file, in: path, required: true, schema: {type: string}, example: icon.svg}
      responses:
        "200":
          description: A script, style sheet, image or licence.
          content: {"*/*": {example: <svg>...</svg>}}
        "304": {description: The client has this version.}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    apiKey: {type: http, scheme: bearer, description: Needed once the server has keys.}

  parameters:
    EventTypes:
      name: types
      in: query
      description: Only these types. `tensor` and `telemetry` come only when named.
      explode: false
      schema: {type: array, items: {$ref: "#/components/schemas/EventType"}}
      example: [xid, health]
    EventDevice: {name: device, in: query, description: "Only this device's events, by id or UUID.", schema: {type: string}}
    EventSeverity: {name: severity, in: query, description: The least severity., schema: {$ref: "#/components/schemas/Severity"}}
    EventAfter: {name: after, in: query, description: "The `seq` to resume from. Without it, a WebSocket or long poll starts from now.", schema: {type: integer, format: int64, minimum: 0}}
    ModelName: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: double}
    ModelVersion: {name: version, in: path, required: true, schema: {type: string, pattern: "^[0-9]+$"}, example: "1"}
    InferenceHeaderLength:
      name: Inference-Header-Content-Length
      in: header
      description: The bytes of JSON that come before the binary tensors. With 0 the body is the bytes of the model's one input.
      schema: {type: integer, format: int64, minimum: 0}
    RunHeaderLength:
      name: Inference-Header-Content-Length
      in: header
      description: |
        The bytes of JSON that come before raw tensors. An operand `{"dtype", "shape", "binary_data_size"}` takes the next of those bytes.
        Without a `format` or an `encoding`, a run's outputs are answered in the same way.
      schema: {type: integer, format: int64, minimum: 0}
    TensorName: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: a}
    Session:
      name: X-Session
      in: header
      description: Gives the client names of its own. Writes go to the session; reads look there first, then among the shared tensors.
      schema: {$ref: "#/components/schemas/Name"}
    TaskModel: {name: model, in: query, description: "A model's name, or its id on the Hub. It overrides the body's, and is needless where only one model fits.", schema: {type: string}}
    Device: {name: device, in: query, schema: {$ref: "#/components/schemas/DeviceChoice"}}
    Strict: {name: strict, in: query, description: "With `auto` or `cuda`: wholly on a GPU or not at all.", schema: {type: boolean}}
    Precision: {name: precision, in: query, schema: {$ref: "#/components/schemas/Precision"}}
    TTL: {name: ttl, in: query, schema: {$ref: "#/components/schemas/TTL"}}
    Persist: {name: persist, in: query, description: "Keep on disk, under --data. If left out, as the tensor that is replaced.", schema: {type: boolean}}
    IfMatch: {name: If-Match, in: header, description: "The version that the tensor must have, or `*` for any; else 412.", schema: {type: string}}
    Encoding: {name: encoding, in: query, description: Answer JSON with `base64` in place of `data`., schema: {$ref: "#/components/schemas/Encoding"}}
    AnswerFormat:
      name: format
      in: query
      description: Answer with the fetched tensors alone, in this format. Only `json` and `safetensors` hold several.
      schema: {$ref: "#/components/schemas/Format"}
    Arch: {name: arch, in: query, description: "Plan for a GPU of this compute capability, such as 90, even where there is none.", schema: {type: integer}}
    PlanFormat: {name: format, in: query, schema: {$ref: "#/components/schemas/PlanFormat"}}

  headers:
    ETag: {description: "The tensor's version, in quotes.", schema: {type: string}}
    EventSeq: {description: The `after` of the next request., schema: {type: integer, format: int64}}
    BackendRequested: {description: The device as asked., schema: {type: string}}
    BackendExecuted: {description: "`cpu`, `cuda:0`, `cuda:0+cpu` when some step ran on the host, or `none` on a refusal.", schema: {type: string}}
    BackendReasonCode: {description: Only when `auto` or `cuda` did not run wholly on a GPU., schema: {$ref: "#/components/schemas/ReasonCode"}}
    BackendReason: {description: The reason as one ASCII sentence., schema: {type: string}}
    Precision: {description: The precision that was used., schema: {$ref: "#/components/schemas/Precision"}}
    Model: {description: The name of the model that answered., schema: {type: string}}
    ComputeTokens: {description: The tokens that ran., schema: {type: integer}}
    Truncated: {description: "How many texts were cut to the model's length, if any were.", schema: {type: integer}}
    Strings: {description: "`host`, if strings were compared, cut or looked up. That is always the host's work.", schema: {type: string}}
    PlanCache: {description: "`hit` or `miss`.", schema: {type: string}}
    TransferBytes: {description: "Bytes moved to and from a GPU, as `h2d=N, d2h=N`.", schema: {type: string}}
    ServerTiming: {description: "Milliseconds of `decode`, `queue`, `compile` and `run`.", schema: {type: string}}

  responses:
    Failure:
      description: An error. Nothing was changed.
      headers:
        Retry-After: {description: On a 503 that a retry can cure., schema: {type: integer}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    OpenAIFailure:
      description: An error, as OpenAI's clients read one.
      content: {application/json: {schema: {$ref: "#/components/schemas/OpenAIError"}}}
    Stored:
      description: 201 for a new name, 200 for a replaced tensor.
      headers:
        ETag: {$ref: "#/components/headers/ETag"}
        X-Backend-Requested: {$ref: "#/components/headers/BackendRequested"}
        X-Backend-Executed: {$ref: "#/components/headers/BackendExecuted"}
        X-Backend-Reason-Code: {$ref: "#/components/headers/BackendReasonCode"}
        X-Backend-Reason: {$ref: "#/components/headers/BackendReason"}
        X-Transfer-Bytes: {$ref: "#/components/headers/TransferBytes"}
        Server-Timing: {$ref: "#/components/headers/ServerTiming"}
      content: {application/json: {schema: {$ref: "#/components/schemas/TensorInfo"}}}
    Ran:
      description: The fetched tensors, the stored ones, and where the work ran.
      headers:
        Inference-Header-Content-Length: {description: "The bytes of JSON, if raw outputs follow it.", schema: {type: integer, format: int64}}
        X-Backend-Requested: {$ref: "#/components/headers/BackendRequested"}
        X-Backend-Executed: {$ref: "#/components/headers/BackendExecuted"}
        X-Backend-Reason-Code: {$ref: "#/components/headers/BackendReasonCode"}
        X-Backend-Reason: {$ref: "#/components/headers/BackendReason"}
        X-Precision: {$ref: "#/components/headers/Precision"}
        X-Plan-Cache: {$ref: "#/components/headers/PlanCache"}
        X-Strings: {$ref: "#/components/headers/Strings"}
        X-Truncated: {$ref: "#/components/headers/Truncated"}
        X-Transfer-Bytes: {$ref: "#/components/headers/TransferBytes"}
        Server-Timing: {$ref: "#/components/headers/ServerTiming"}
      content:
        application/json: {schema: {$ref: "#/components/schemas/RunResult"}}
        application/x-npy: {schema: {type: string, format: binary}}
        application/x-safetensors: {schema: {type: string, format: binary}}
        application/octet-stream: {schema: {type: string, format: binary}}
        text/csv: {schema: {type: string}}
    Inferred:
      description: The outputs, compressed as Accept-Encoding asks. Binary ones follow the JSON in its order.
      headers:
        Inference-Header-Content-Length: {description: "The bytes of JSON, if an output is binary.", schema: {type: integer, format: int64}}
        X-Backend-Requested: {$ref: "#/components/headers/BackendRequested"}
        X-Backend-Executed: {$ref: "#/components/headers/BackendExecuted"}
        X-Backend-Reason-Code: {$ref: "#/components/headers/BackendReasonCode"}
        X-Backend-Reason: {$ref: "#/components/headers/BackendReason"}
        X-Precision: {$ref: "#/components/headers/Precision"}
        X-Plan-Cache: {$ref: "#/components/headers/PlanCache"}
        X-Transfer-Bytes: {$ref: "#/components/headers/TransferBytes"}
        Server-Timing: {$ref: "#/components/headers/ServerTiming"}
      content:
        application/json: {schema: {$ref: "#/components/schemas/InferResponse"}}
        application/octet-stream: {schema: {type: string, format: binary}}
    Planned:
      description: The plan that would run.
      headers:
        X-Plan-Partial: {description: "`true` if more plans follow, which depend on what this one computes.", schema: {type: string}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Plan"}}
        text/plain: {schema: {type: string}}
        text/vnd.graphviz: {schema: {type: string}}

  schemas:
    Error:
      type: object
      required: [error, code]
      additionalProperties: false
      properties:
        error: {type: string, description: "What failed, and what to do."}
        code: {$ref: "#/components/schemas/ErrorCode"}
        backend: {$ref: "#/components/schemas/Backend"}
      example: {error: there is no tensor "b", code: tensor_not_found}
    ErrorCode:
      type: string
      enum:
        - answer_too_large
        - body_too_large
        - busy
        - canceled
        - device_failed
        - device_not_found
        - disk_full
        - dtype_change
        - forbidden
        - gpu_lost
        - index_out_of_range
        - internal
        - invalid_model
        - invalid_request
        - limit_exceeded
        - method_not_allowed
        - missing_library
        - model_not_found
        - model_not_ready
        - model_unavailable
        - name_taken
        - no_device
        - no_driver
        - not_built
        - not_found
        - not_live
        - not_ready
        - out_of_memory
        - precondition_failed
        - read_only
        - session_not_found
        - still_faulty
        - strict_fallback
        - tensor_not_found
        - timeout
        - too_much_work
        - too_slow
        - unauthorized
        - unknown_op
        - unsupported_dtype
        - unsupported_encoding
        - unsupported_op

    Name:
      type: string
      pattern: "^[A-Za-z0-9_-][A-Za-z0-9_.-]{0,199}$"
    DType:
      type: string
      description: Input also takes any letter case, and the inference protocol's spellings such as FP32.
      enum: [bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64, string]
    Shape:
      type: array
      items: {type: integer, format: int64}
    Format: {type: string, enum: [json, npy, safetensors, csv, raw]}
    Delimiter: {type: string, enum: [comma, semicolon, tab, space, pipe]}
    DecimalMark: {type: string, enum: [point, comma]}
    Encoding: {type: string, enum: [base64]}
    TTL:
      type: string
      description: Time until a stored tensor is deleted, such as `10m`; `0` for never. If left out, as the tensor that is replaced.
      example: 10m

    Number: {type: number, format: double}
    Integer: {type: integer, format: int64}
    Boolean: {type: boolean}
    Text: {type: string}
    NonFinite:
      type: string
      enum: [NaN, Infinity, -Infinity]
      x-enum-varnames: [NaN, Infinity, NegativeInfinity]
    Value:
      description: One element. A client whose numbers are doubles keeps all of an int64 by using `base64`.
      anyOf:
        - $ref: "#/components/schemas/Number"
        - $ref: "#/components/schemas/Integer"
        - $ref: "#/components/schemas/Boolean"
        - $ref: "#/components/schemas/NonFinite"
        - $ref: "#/components/schemas/Text"
    NestedValues:
      type: array
      description: Values, flat or nested to any rank.
      items: {$ref: "#/components/schemas/NestedValue"}
    NestedValue:
      anyOf:
        - $ref: "#/components/schemas/Number"
        - $ref: "#/components/schemas/Integer"
        - $ref: "#/components/schemas/Boolean"
        - $ref: "#/components/schemas/NonFinite"
        - $ref: "#/components/schemas/Text"
        - $ref: "#/components/schemas/InnerValues"
    # Its items are NestedValues again, but a schema that holds itself is `any` in TypeScript.
    InnerValues: {type: array, items: {}, description: "Values, or further arrays of them."}
    InputTensor:
      type: object
      description: |
        Has `data` or `base64`. `shape` may be left out for nested data. `dtype` is float32 if left out, or bool
        for true and false, or string. A bare array may stand for the whole object. `device`, `strict`, `ttl` and `persist`
        go only in the body of a PUT, and mean what its query parameters do.
      additionalProperties: false
      properties:
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {$ref: "#/components/schemas/Shape"}
        data: {$ref: "#/components/schemas/NestedValues"}
        base64: {type: string, format: byte, description: "The elements, row-major and little-endian."}
        device: {$ref: "#/components/schemas/DeviceChoice"}
        strict: {type: boolean}
        ttl: {$ref: "#/components/schemas/TTL"}
        persist: {type: boolean}
      example: {dtype: float32, data: [[1, 2], [3, 4]]}
    Tensor:
      type: object
      description: Has flat `data`, or `base64` under `?encoding=base64`.
      required: [dtype, shape]
      additionalProperties: false
      properties:
        name: {type: string, description: Only among a run's outputs.}
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {$ref: "#/components/schemas/Shape"}
        data: {type: array, items: {$ref: "#/components/schemas/Value"}}
        base64: {type: string, format: byte}
      example: {dtype: float32, shape: [2, 2], data: [1, 2, 3, 4]}
    TensorInfo:
      type: object
      required: [name, dtype, shape, device, bytes, version, persisted]
      additionalProperties: false
      properties:
        name: {type: string}
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {$ref: "#/components/schemas/Shape"}
        device: {type: string, description: "`cpu`, `cuda:N`, or `disk` for a persisted tensor that fits nowhere."}
        bytes: {type: integer, format: int64}
        version: {type: integer, format: int64, description: "The ETag. It stays below 2^53, and never repeats."}
        expires_at: {type: string, format: date-time}
        persisted: {type: boolean}
        backend: {$ref: "#/components/schemas/Backend"}
      example: &tensorInfo {name: a, dtype: float32, shape: [2, 2], device: "cuda:0", bytes: 16, version: 1798186123484478, persisted: false}
    TensorList:
      type: object
      required: [tensors]
      additionalProperties: false
      properties:
        tensors: {type: array, items: {$ref: "#/components/schemas/TensorInfo"}}
        next: {type: string, description: The `after` of the next page. Absent on the last.}
      example: {tensors: [*tensorInfo]}
    SessionInfo:
      type: object
      required: [id, bytes, expires_at]
      additionalProperties: false
      properties:
        id: {type: string}
        bytes: {type: integer, format: int64}
        expires_at: {type: string, format: date-time}
    SessionList:
      type: object
      required: [sessions]
      additionalProperties: false
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/SessionInfo"}}
      example: {sessions: [{id: job-7, bytes: 16, expires_at: "2026-12-25T07:26:40Z"}]}

    DeviceChoice:
      type: string
      description: "`auto`, `cpu`, `cuda` or `cuda:N`. If left out, the server's --device."
      pattern: "^(auto|cpu|cuda(:[0-9]+)?)$"
    Precision:
      type: string
      description: "`exact` keeps the declared dtypes. `fp16` and `bf16` compute float32 graphs in half precision, with float32 sums."
      enum: [exact, tf32, fp16, bf16]
    ReasonCode:
      type: string
      nullable: true
      enum: [not_built, no_driver, no_device, missing_library, device_failed, unsupported_op, unsupported_dtype, out_of_memory, inputs_on_cpu, cpu_faster, null]
    Backend:
      type: object
      description: Where the work ran. The reason is null unless `auto` or `cuda` did not run wholly on a GPU.
      required: [requested, executed, reason_code, reason]
      additionalProperties: false
      properties:
        requested: {type: string}
        executed: {type: string}
        reason_code: {$ref: "#/components/schemas/ReasonCode"}
        reason: {type: string, nullable: true}

    Operand:
      description: A name, a tensor, or a number or bare array that takes the dtype of the other operands. null leaves an optional one out.
      nullable: true
      anyOf:
        - $ref: "#/components/schemas/Name"
        - $ref: "#/components/schemas/InputTensor"
        - $ref: "#/components/schemas/NestedValues"
        - $ref: "#/components/schemas/Number"
        - $ref: "#/components/schemas/Integer"
        - $ref: "#/components/schemas/Boolean"
    Axes:
      type: array
      items: {type: integer}
    Axis:
      oneOf:
        - $ref: "#/components/schemas/Integer"
        - $ref: "#/components/schemas/Axes"
    Attrs:
      type: object
      description: GET /v1/ops says which attrs each operator takes. The `onnx.*` operators take ONNX's.
      additionalProperties: true
      properties:
        axis: {$ref: "#/components/schemas/Axis"}
        axes: {$ref: "#/components/schemas/Axes"}
        keepdims: {type: boolean}
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {$ref: "#/components/schemas/Shape"}
        equation: {type: string}
        k: {type: integer}
        largest: {type: boolean}
        at_most: {type: boolean}
        threshold: {type: number, format: double}
        descending: {type: boolean}
        epsilon: {type: number, format: double}
        start: {type: number, format: double}
        stop: {type: number, format: double}
        step: {type: number, format: double}
        value: {$ref: "#/components/schemas/Value"}
        seed: {type: integer, format: int64}
    OpStep:
      type: object
      required: [op]
      additionalProperties: false
      properties:
        op: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/Operand"}}
        attrs: {$ref: "#/components/schemas/Attrs"}
        outputs: {type: array, items: {$ref: "#/components/schemas/Name"}, description: "If left out, the operator's own names."}
    ModelStep:
      type: object
      required: [model]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/Name"}
        version: {type: string}
        feed: {type: object, additionalProperties: {$ref: "#/components/schemas/Operand"}, description: The model's inputs; each reads its own name if left out.}
        take: {type: object, additionalProperties: {$ref: "#/components/schemas/Name"}, description: Names for the model's outputs; their own if left out.}
    TaskStep:
      type: object
      description: Gives a model strings, which are texts or images. `rerank` takes a query and texts, `generate` prompts and optionally passages, and the others one input.
      required: [model, task, inputs]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/Name"}
        version: {type: string}
        task: {type: string, enum: [embed, rerank, classify, generate], x-enum-varnames: [TaskStepEmbed, TaskStepRerank, TaskStepClassify, TaskStepGenerate]}
        inputs: {type: array, items: {$ref: "#/components/schemas/Operand"}}
        attrs: {$ref: "#/components/schemas/TaskAttrs"}
        outputs: {type: array, items: {$ref: "#/components/schemas/Name"}, description: "One name; `embedding`, `scores` or `text` if left out."}
    TaskAttrs:
      type: object
      description: "`generate` takes all but `prompt_name`, with the meanings that they have in a ChatRequest."
      additionalProperties: false
      properties:
        prompt_name: {type: string}
        system: {type: string, description: The system message.}
        chat: {type: boolean, description: "With false, a prompt is continued, and the model's template is not used."}
        max_tokens: {type: integer, description: 256 if left out.}
        temperature: {type: number, format: double}
        top_p: {type: number, format: double}
        top_k: {type: integer}
        repetition_penalty: {type: number, format: double}
        presence_penalty: {type: number, format: double}
        frequency_penalty: {type: number, format: double}
        logit_bias: {type: object, additionalProperties: {type: number, format: double}}
        seed: {type: integer, format: int64}
        stop: {$ref: "#/components/schemas/Stop"}
        ignore_eos: {type: boolean}
        chat_template_kwargs: {type: object, additionalProperties: true}
    Step:
      oneOf:
        - $ref: "#/components/schemas/OpStep"
        - $ref: "#/components/schemas/ModelStep"
        - $ref: "#/components/schemas/TaskStep"
    Versions:
      type: object
      description: The version that each stored tensor must have, or 0 for no tensor; else 412. It makes a run safe to retry.
      additionalProperties: {type: integer, format: int64}
    OpRequest:
      type: object
      additionalProperties: false
      properties:
        inputs: {type: array, items: {$ref: "#/components/schemas/Operand"}}
        attrs: {$ref: "#/components/schemas/Attrs"}
        store: {type: array, items: {$ref: "#/components/schemas/Name"}, description: "Names to store the outputs under, in order. The rest are answered."}
        device: {$ref: "#/components/schemas/DeviceChoice"}
        strict: {type: boolean}
        precision: {$ref: "#/components/schemas/Precision"}
        ttl: {$ref: "#/components/schemas/TTL"}
        persist: {type: boolean}
        if_version: {$ref: "#/components/schemas/Versions"}
        profile: {type: boolean}
      example: {inputs: [a, [[5, 6], [7, 8]]]}
    RunRequest:
      type: object
      description: A name means the latest step output of that name, else an input, else a stored tensor.
      additionalProperties: false
      properties:
        inputs: {type: object, additionalProperties: {$ref: "#/components/schemas/Operand"}}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        fetch: {type: array, items: {$ref: "#/components/schemas/Name"}, description: "Answered in this order. With neither fetch nor store, the last step's outputs."}
        store: {type: array, items: {$ref: "#/components/schemas/Name"}}
        device: {$ref: "#/components/schemas/DeviceChoice"}
        strict: {type: boolean}
        precision: {$ref: "#/components/schemas/Precision"}
        ttl: {$ref: "#/components/schemas/TTL"}
        persist: {type: boolean}
        if_version: {$ref: "#/components/schemas/Versions"}
        profile: {type: boolean, description: "Adds the plan, with each step's measured start and duration."}
      example:
        inputs: {b: [[5, 6], [7, 8]]}
        steps:
          - {op: matmul, inputs: [a, b], outputs: [product]}
          - {op: relu, inputs: [product], outputs: [result]}
        fetch: [result]
    RunResult:
      type: object
      required: [outputs, stored, backend]
      additionalProperties: false
      properties:
        outputs: {type: array, items: {$ref: "#/components/schemas/Tensor"}}
        stored: {type: array, items: {$ref: "#/components/schemas/TensorInfo"}}
        backend: {$ref: "#/components/schemas/Backend"}
        plan: {$ref: "#/components/schemas/Plan"}
        warning: {type: string, description: "Something that the run probably did not mean, as in X-Warning."}
        later_plans: {type: array, items: {$ref: "#/components/schemas/Plan"}, description: "In a profile, where shapes that depend on data cut the run into several plans."}
      example:
        outputs: [{name: result, dtype: float32, shape: [2, 2], data: [19, 22, 43, 50]}]
        stored: []
        backend: {requested: auto, executed: "cuda:0", reason_code: null, reason: null}

    Operator:
      type: object
      required: [name, summary, inputs, attrs, outputs, backends]
      additionalProperties: false
      properties:
        name: {type: string}
        summary: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/OperatorInput"}}
        attrs: {type: array, items: {$ref: "#/components/schemas/OperatorAttr"}}
        outputs: {type: array, items: {type: string}}
        example: {$ref: "#/components/schemas/OpRequest"}
        backends: {type: array, items: {type: string}, description: "`cpu`, and `cuda` unless --cpu-ops names the operator."}
    OperatorInput:
      type: object
      required: [name, optional, variadic]
      additionalProperties: false
      properties:
        name: {type: string}
        optional: {type: boolean}
        variadic: {type: boolean, description: It stands for one or more operands.}
    OperatorAttr:
      type: object
      required: [name, type, required]
      additionalProperties: false
      properties:
        name: {type: string}
        type: {type: string, description: "Such as `integer`, `integers`, `number`, `boolean`, `string` or `dtype`."}
        required: {type: boolean}
        default: {description: The value if it is left out.}
    OperatorList:
      type: object
      required: [ops]
      additionalProperties: false
      properties:
        ops: {type: array, items: {$ref: "#/components/schemas/Operator"}}
      example:
        ops:
          - name: abs
            summary: The absolute value
            inputs: [{name: x, optional: false, variadic: false}]
            attrs: []
            outputs: [result]
            example: {inputs: [[-1.5, 0, 2.5]]}
            backends: [cpu, cuda]

    ModelState: {type: string, enum: [READY, LOADING, UNAVAILABLE]}
    ModelPort:
      type: object
      required: [name]
      properties:
        name: {type: string}
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {type: array, description: "-1 is a variable size. Absent, as is dtype, where it is not known.", items: {type: integer, format: int64}}
        symbols: {type: array, description: The names that the model gives its variable sizes., items: {type: string}}
        optional: {type: boolean}
    ModelInfo:
      type: object
      required: [name, state, versions, persisted]
      properties:
        name: {type: string}
        state: {$ref: "#/components/schemas/ModelState"}
        reason: {type: string, description: "Why the model is unavailable, or why its last reload failed."}
        versions: {type: array, items: {type: string}}
        persisted: {type: boolean}
        platform: {type: string, description: "`onnxruntime_onnx`, `tensord_transformer`, `ensemble`, or `tensord_graph` for a saved graph."}
        inputs: {type: array, items: {$ref: "#/components/schemas/ModelPort"}}
        outputs: {type: array, items: {$ref: "#/components/schemas/ModelPort"}}
        bytes: {type: integer, format: int64, description: The size of its files.}
        device: {$ref: "#/components/schemas/DeviceChoice"}
        strict: {type: boolean}
        precision: {$ref: "#/components/schemas/Precision"}
        batching: {$ref: "#/components/schemas/Batching"}
        task: {$ref: "#/components/schemas/ModelTask"}
        hub: {type: string, description: "`OWNER/NAME@COMMIT`, for a model of the Hub."}
        id: {type: string, description: "With a task, this and the next three are OpenAI's fields."}
        object: {type: string}
        created: {type: integer, format: int64}
        owned_by: {type: string}
        table_columns: {type: array, description: "Of a model that takes tables on /predict: the columns that it needs. Empty if it takes them in their order.", items: {type: string}}
        pin: {type: boolean}
        state_outputs: {type: object, description: "Of a stateful model: the output that feeds each state input.", additionalProperties: {type: string}}
        sequences: {type: integer, description: "Of a stateful model: how many are open."}
        resident: {type: array, description: Where its weights are now., items: {$ref: "#/components/schemas/Residence"}}
        digests: {type: object, description: "`sha256:HEX` of each uploaded version's file.", additionalProperties: {type: string}}
        breaks: {type: array, description: "After an upload: the saved graphs and ensembles that it no longer fits.", items: {type: string}}
      example: &modelInfo
        name: double
        state: READY
        versions: ["1"]
        persisted: false
        platform: tensord_graph
        inputs: [{name: x, dtype: float32, shape: [-1]}]
        outputs: [{name: out, dtype: float32, shape: [-1]}]
        batching: {mode: rows, max_rows: 32}
    Residence:
      type: object
      required: [version, device, bytes]
      properties:
        version: {type: string}
        device: {type: string}
        bytes: {type: integer, format: int64}
    Batching:
      type: object
      required: [max_rows]
      properties:
        mode:
          type: string
          description: "How requests share a run: `packed` or `padded` whatever their lengths, `rows` at equal shapes, or `none`."
        max_rows: {type: integer, description: "The most rows that requests are joined to, or 0."}
        max_tokens: {type: integer, description: "The most tokens that packed or padded requests are joined to."}
        reason: {type: string, description: "Why no better mode is used, or why some requests run one by one."}
    ModelList:
      type: object
      required: [models]
      properties:
        models: {type: array, items: {$ref: "#/components/schemas/ModelInfo"}}
        object: {type: string}
        data: {type: array, description: "The models that have a task, for OpenAI's clients.", items: {$ref: "#/components/schemas/ModelInfo"}}
        downloads: {type: array, description: What has been arriving from the Hub for a second or more., items: {$ref: "#/components/schemas/Download"}}
      example: {models: [*modelInfo]}
    Download:
      type: object
      required: [hub, bytes, total_bytes]
      properties:
        hub: {type: string, description: "`OWNER/NAME`."}
        bytes: {type: integer, format: int64}
        total_bytes: {type: integer, format: int64, description: "Of the files that are being fetched: first the small ones, then the weights."}
    ModelTask:
      type: object
      required: [name, text, images, width]
      properties:
        name: {type: string, description: "`embed`, `classify`, `rerank` or `generate`."}
        chat: {type: boolean, description: "Of a model that generates: whether it takes messages."}
        text: {type: boolean}
        images: {type: boolean}
        width: {type: integer, description: "The length of a vector, or the number of labels. 0 for a model that only generates."}
        max_tokens: {type: integer}
    Texts: {type: array, items: {type: string}, example: [a cat]}
    TextPairs: {type: array, items: {$ref: "#/components/schemas/Texts"}}
    TaskInputs:
      description: Texts, or images in base64 or as data URIs. An inner list is one text or a pair; so is a plain list on /predict.
      anyOf: [{$ref: "#/components/schemas/Text"}, {$ref: "#/components/schemas/Texts"}, {$ref: "#/components/schemas/TextPairs"}]
    EmbeddingsRequest:
      type: object
      required: [input]
      properties:
        input: {$ref: "#/components/schemas/TaskInputs"}
        model: &taskModel {type: string, description: "A name, or an id on the Hub."}
        encoding_format: {type: string, description: "`float`, or `base64` of little-endian float32."}
        dimensions: &dimensions {type: integer, description: "Keeps the start of each vector, before any normalising."}
        normalize: &normalize {type: boolean, description: "If left out, as the model's folder says."}
        modality: &modality {type: string, description: "`text` or `image`. If left out, the inputs show it."}
        prompt_name: &promptName {type: string, description: One of the prompts in the model's folder.}
        truncate: &truncate {type: boolean, description: "With false, a text that is too long is an error."}
        truncation_direction: &truncationDirection {type: string, description: "`right` or `left`."}
        user: {type: string, description: Ignored.}
      example: {input: [a cat, a dog]}
    Embeddings:
      type: object
      required: [object, model, data, usage]
      properties:
        object: {type: string}
        model: {type: string}
        data: {type: array, items: {$ref: "#/components/schemas/Embedding"}}
        usage: {$ref: "#/components/schemas/Usage"}
        backend: {$ref: "#/components/schemas/Backend"}
      example: {object: list, model: all-MiniLM-L6-v2, data: [{object: embedding, index: 0, embedding: [0.6, 0.8]}], usage: {prompt_tokens: 4, total_tokens: 4}}
    Embedding:
      type: object
      required: [object, index, embedding]
      properties:
        object: {type: string}
        index: {type: integer}
        embedding: {$ref: "#/components/schemas/EncodedVector"}
    EncodedVector:
      oneOf: [{$ref: "#/components/schemas/Vector"}, {$ref: "#/components/schemas/Text"}]
    Usage:
      type: object
      required: [total_tokens]
      properties:
        prompt_tokens: {type: integer}
        completion_tokens: {type: integer}
        total_tokens: {type: integer}
        prompt_tokens_details: {$ref: "#/components/schemas/PromptUsage"}
    PromptUsage:
      type: object
      required: [cached_tokens]
      properties:
        cached_tokens: {type: integer, description: Those that an earlier request had computed.}
    Stop:
      description: "Up to 16 strings, which end an answer and are left out of it."
      oneOf: [{$ref: "#/components/schemas/Text"}, {$ref: "#/components/schemas/Texts"}]
    StreamOptions:
      type: object
      properties:
        include_usage: {type: boolean, description: "Adds a last chunk with `usage` and `backend`, and no choices."}
    ChatRequest:
      type: object
      required: [messages]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/ChatMessage"}}
        model: *taskModel
        max_tokens: &maxTokens {type: integer, description: "The most tokens of an answer. The model's context bounds it too."}
        max_completion_tokens: *maxTokens
        temperature: &temperature {type: number, format: double, description: "0 takes the likeliest token. If left out, this and the next three follow generation_config.json."}
        top_p: &topP {type: number, format: double}
        top_k: &topK {type: integer, description: "0 or -1 keeps all."}
        repetition_penalty: &repetitionPenalty {type: number, format: double, description: "As in transformers; 1 is none."}
        presence_penalty: &penalty {type: number, format: double, description: From -2 to 2.}
        frequency_penalty: *penalty
        logit_bias: &logitBias {type: object, description: "From -100 to 100, by token id.", additionalProperties: {type: number, format: double}}
        seed: &seed {type: integer, format: int64}
        stop: {$ref: "#/components/schemas/Stop"}
        ignore_eos: &ignoreEOS {type: boolean, description: Goes on after the model's end token.}
        "n": &choices {type: integer, description: The answers to each prompt. A request has up to 128 in all.}
        stream: {type: boolean}
        stream_options: {$ref: "#/components/schemas/StreamOptions"}
        logprobs: {type: boolean}
        top_logprobs: {type: integer, description: "So many of the likeliest tokens in each place, up to 20."}
        return_token_ids: &returnTokenIDs {type: boolean, description: "Adds `token_ids`, which a model without a tokenizer always gives."}
        chat_template_kwargs: {type: object, additionalProperties: true, description: "Variables for the template, such as `enable_thinking`."}
        reasoning_effort: {type: string, description: A variable for the template.}
      example: {messages: [{role: user, content: What is the capital of France}], max_tokens: 20}
    ChatMessage:
      type: object
      required: [role, content]
      properties:
        role: {type: string, description: "`system`, `developer`, `user` or `assistant`."}
        content: {$ref: "#/components/schemas/ChatContent"}
        name: {type: string}
    TextPart:
      type: object
      required: [type, text]
      properties:
        type: {type: string, description: "`text`."}
        text: {type: string}
    TextParts: {type: array, items: {$ref: "#/components/schemas/TextPart"}}
    ChatContent:
      oneOf: [{$ref: "#/components/schemas/Text"}, {$ref: "#/components/schemas/TextParts"}]
    ChatCompletion:
      type: object
      description: "A whole answer, or a chunk, whose choices have `delta` in place of `message`."
      required: [id, object, created, model, choices]
      properties:
        id: {type: string}
        object: {type: string}
        created: {type: integer, format: int64}
        model: {type: string}
        choices: {type: array, items: {$ref: "#/components/schemas/ChatChoice"}}
        usage: {$ref: "#/components/schemas/Usage"}
        backend: {$ref: "#/components/schemas/Backend"}
      example:
        id: chatcmpl-7
        object: chat.completion
        created: 1798000000
        model: SmolLM2-135M-Instruct
        choices: [{index: 0, message: {role: assistant, content: Paris.}, finish_reason: stop}]
        usage: {prompt_tokens: 36, completion_tokens: 3, total_tokens: 39}
    ChatChoice:
      type: object
      required: [index]
      properties:
        index: {type: integer}
        message: {$ref: "#/components/schemas/ChatText"}
        delta: {$ref: "#/components/schemas/ChatText"}
        token_ids: {$ref: "#/components/schemas/TokenIDs"}
        logprobs: {$ref: "#/components/schemas/ChatLogprobs"}
        finish_reason: &finishReason {type: string, nullable: true, description: "`stop` or `length`; null before a choice's last chunk."}
    ChatText:
      type: object
      required: [content]
      properties:
        role: {type: string}
        content: {type: string}
    ChatLogprobs:
      type: object
      nullable: true
      required: [content]
      properties:
        content: {type: array, items: {$ref: "#/components/schemas/ChosenToken"}}
    ChosenToken:
      type: object
      required: [token, logprob, bytes, top_logprobs]
      properties:
        token: {type: string}
        logprob: &logprob {type: number, format: double, description: "The model's own, before the temperature, the penalties and the bias."}
        bytes: {type: array, items: {type: integer}}
        top_logprobs: {type: array, items: {$ref: "#/components/schemas/LikelyToken"}}
    LikelyToken:
      type: object
      required: [token, logprob, bytes]
      properties:
        token: {type: string}
        logprob: *logprob
        bytes: {type: array, items: {type: integer}}
    Prompts:
      description: A text, texts, the token ids of one prompt, or lists of them.
      anyOf:
        - $ref: "#/components/schemas/Text"
        - $ref: "#/components/schemas/Texts"
        - $ref: "#/components/schemas/TokenIDs"
        - $ref: "#/components/schemas/TokenIDLists"
    CompletionRequest:
      type: object
      required: [prompt]
      properties:
        prompt: {$ref: "#/components/schemas/Prompts"}
        model: *taskModel
        max_tokens: {type: integer, description: "The most tokens of an answer, 16 if left out."}
        temperature: *temperature
        top_p: *topP
        top_k: *topK
        repetition_penalty: *repetitionPenalty
        presence_penalty: *penalty
        frequency_penalty: *penalty
        logit_bias: *logitBias
        seed: *seed
        stop: {$ref: "#/components/schemas/Stop"}
        ignore_eos: *ignoreEOS
        "n": *choices
        stream: {type: boolean}
        stream_options: {$ref: "#/components/schemas/StreamOptions"}
        logprobs: {type: integer, description: "Asks for each token's, and for those of so many of the likeliest, up to 20."}
        return_token_ids: *returnTokenIDs
        echo: {type: boolean, description: Puts the prompt's text before the answer.}
      example: {prompt: The capital of France is, max_tokens: 8}
    Completion:
      type: object
      description: A whole answer, or a chunk.
      required: [id, object, created, model, choices]
      properties:
        id: {type: string}
        object: {type: string}
        created: {type: integer, format: int64}
        model: {type: string}
        choices: {type: array, items: {$ref: "#/components/schemas/CompletionChoice"}}
        usage: {$ref: "#/components/schemas/Usage"}
        backend: {$ref: "#/components/schemas/Backend"}
      example: {id: cmpl-7, object: text_completion, created: 1798000000, model: gpt2, choices: [{index: 0, text: " Paris", finish_reason: length}]}
    CompletionChoice:
      type: object
      required: [index, text]
      properties:
        index: {type: integer, description: "Counts the first prompt's answers, then the second's."}
        text: {type: string}
        token_ids: {$ref: "#/components/schemas/TokenIDs"}
        logprobs: {$ref: "#/components/schemas/CompletionLogprobs"}
        finish_reason: *finishReason
    CompletionLogprobs:
      type: object
      nullable: true
      required: [tokens, token_logprobs, top_logprobs, text_offset]
      properties:
        tokens: {type: array, items: {type: string}}
        token_logprobs: {type: array, items: *logprob}
        top_logprobs: {type: array, items: {type: object, additionalProperties: *logprob}}
        text_offset: {type: array, items: {type: integer}, description: In characters of the answer.}
    OpenAIError:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/OpenAIErrorDetail"}
        backend: {$ref: "#/components/schemas/Backend"}
      example: {error: {message: there is no input, type: invalid_request_error, param: null, code: invalid_request}}
    OpenAIErrorDetail:
      type: object
      required: [message, type, code]
      properties:
        message: {type: string}
        type: {type: string}
        param: {type: string, nullable: true}
        code: {$ref: "#/components/schemas/ErrorCode"}
    EmbedRequest:
      type: object
      required: [inputs]
      properties:
        inputs: {$ref: "#/components/schemas/TaskInputs"}
        model: *taskModel
        dimensions: *dimensions
        normalize: *normalize
        modality: *modality
        prompt_name: *promptName
        truncate: *truncate
        truncation_direction: *truncationDirection
      example: {inputs: [a cat, a dog]}
    EmbedTokensRequest:
      type: object
      required: [inputs]
      properties:
        inputs: {$ref: "#/components/schemas/TaskInputs"}
        model: *taskModel
        prompt_name: *promptName
        truncate: *truncate
        truncation_direction: *truncationDirection
      example: {inputs: a cat}
    Vector: {type: array, items: {type: number, format: double}, example: [0.6, 0.8]}
    Vectors: {type: array, items: {$ref: "#/components/schemas/Vector"}, example: [[0.6, 0.8]]}
    TokenVectors: {type: array, items: {$ref: "#/components/schemas/Vectors"}, example: [[[0.6, 0.8]]]}
    SimilarityRequest:
      type: object
      required: [inputs]
      properties:
        inputs: {$ref: "#/components/schemas/SimilarityInputs"}
        model: *taskModel
      example: {inputs: {source_sentence: a cat, sentences: [a kitten, a car]}}
    SimilarityInputs:
      type: object
      required: [source_sentence, sentences]
      properties:
        source_sentence: {type: string}
        sentences: {$ref: "#/components/schemas/Texts"}
    Records: {type: array, description: "The rows of a table, by their columns' names.", items: {type: object, additionalProperties: true}}
    PredictRequest:
      type: object
      description: Has `inputs` or `records`. The list of records may also be the whole body.
      properties:
        records: {$ref: "#/components/schemas/Records"}
        inputs: {$ref: "#/components/schemas/TaskInputs"}
        model: *taskModel
        raw_scores: &rawScores {type: boolean, description: Answer with logits.}
        top_k: {type: integer, description: Only so many of the best labels.}
        truncate: *truncate
        truncation_direction: *truncationDirection
      example: {inputs: I loved it}
    Prediction:
      type: object
      required: [label, score]
      properties:
        label: {type: string}
        score: {type: number, format: double}
    Labels: {type: array, items: {$ref: "#/components/schemas/Prediction"}}
    LabelBatch: {type: array, items: {$ref: "#/components/schemas/Labels"}}
    Predictions:
      anyOf: [{$ref: "#/components/schemas/Labels"}, {$ref: "#/components/schemas/LabelBatch"}, {$ref: "#/components/schemas/Records"}]
      example: [{label: POSITIVE, score: 0.99}, {label: NEGATIVE, score: 0.01}]
    RerankRequest:
      type: object
      required: [query]
      properties:
        query: {type: string}
        documents: {type: array, description: Cohere's name for the texts., items: {$ref: "#/components/schemas/AnyDocument"}}
        texts: {$ref: "#/components/schemas/Texts"}
        model: *taskModel
        top_n: {type: integer, description: Only so many of the best.}
        return_documents: {type: boolean}
        return_text: {type: boolean}
        raw_scores: *rawScores
        max_tokens_per_doc: {type: integer}
        truncate: *truncate
        truncation_direction: *truncationDirection
      example: {query: what purrs, documents: [a dog, a cat]}
    Document:
      type: object
      required: [text]
      properties:
        text: {type: string}
    AnyDocument:
      oneOf: [{$ref: "#/components/schemas/Text"}, {$ref: "#/components/schemas/Document"}]
    RankedText:
      type: object
      required: [index, score]
      properties:
        index: {type: integer}
        score: {type: number, format: double}
        text: {type: string}
    RankedTexts: {type: array, items: {$ref: "#/components/schemas/RankedText"}}
    RankedDocument:
      type: object
      required: [index, relevance_score]
      properties:
        index: {type: integer}
        relevance_score: {type: number, format: double}
        document: {$ref: "#/components/schemas/Document"}
    RankedDocuments:
      type: object
      required: [model, results, usage]
      properties:
        id: {type: string}
        model: {type: string}
        results: {type: array, items: {$ref: "#/components/schemas/RankedDocument"}}
        usage: {$ref: "#/components/schemas/Usage"}
        backend: {$ref: "#/components/schemas/Backend"}
    AnyRanking:
      oneOf: [{$ref: "#/components/schemas/RankedTexts"}, {$ref: "#/components/schemas/RankedDocuments"}]
      example: {model: ms-marco-MiniLM-L6-v2, results: [{index: 1, relevance_score: 0.9}, {index: 0, relevance_score: 0.1}], usage: {total_tokens: 16}}
    AnyResult:
      anyOf:
        - $ref: "#/components/schemas/Vectors"
        - $ref: "#/components/schemas/Vector"
        - $ref: "#/components/schemas/Predictions"
        - $ref: "#/components/schemas/RankedTexts"
      example: [[0.6, 0.8]]
    TokenizeRequest:
      type: object
      required: [inputs]
      properties:
        inputs: {$ref: "#/components/schemas/TaskInputs"}
        model: *taskModel
        add_special_tokens: {type: boolean, description: True if left out.}
        prompt_name: *promptName
      example: {inputs: a cat}
    Token:
      type: object
      required: [id, text, special, start, stop]
      properties:
        id: {type: integer}
        text: {type: string}
        special: {type: boolean}
        start: {type: integer, nullable: true, description: "In bytes of the text, behind its prompt."}
        stop: {type: integer, nullable: true}
    Tokens: {type: array, items: {type: array, items: {$ref: "#/components/schemas/Token"}}, example: [[{id: 4937, text: cat, special: false, start: 0, stop: 3}]]}
    TokenIDs: {type: array, items: {type: integer}}
    TokenIDLists: {type: array, items: {$ref: "#/components/schemas/TokenIDs"}}
    AnyTokenIDs:
      anyOf: [{$ref: "#/components/schemas/TokenIDs"}, {$ref: "#/components/schemas/TokenIDLists"}]
    DecodeRequest:
      type: object
      required: [ids]
      properties:
        ids: {$ref: "#/components/schemas/AnyTokenIDs"}
        model: *taskModel
        skip_special_tokens: {type: boolean, description: True if left out.}
      example: {ids: [7, 4]}
    TaskInfo:
      type: object
      required: [model_id, served_model_name, model_dtype, model_type, max_input_length]
      properties:
        model_id: {type: string}
        model_sha: {type: string}
        served_model_name: {type: string}
        model_dtype: {type: string}
        model_type: {type: object, description: "`embedding` with its `pooling`, or `classifier` or `reranker` with `id2label` and `label2id`."}
        max_input_length: {type: integer}
        max_batch_tokens: {type: integer}
        max_client_batch_size: {type: integer}
        max_concurrent_requests: {type: integer}
        auto_truncate: {type: boolean}
        tokenization_workers: {type: integer}
        version: {type: string}
      example:
        model_id: sentence-transformers/all-MiniLM-L6-v2
        served_model_name: all-MiniLM-L6-v2
        model_dtype: float16
        model_type: {embedding: {pooling: mean}}
        max_input_length: 256
    GraphInput:
      type: object
      properties:
        dtype: {$ref: "#/components/schemas/DType"}
        shape: {type: array, description: -1 takes any size., items: {type: integer, format: int64}}
        default: {$ref: "#/components/schemas/NestedValue"}
    SavedGraph:
      type: object
      description: A run's steps as a model. Names that are no input or step output are stored tensors, read at each run.
      required: [steps]
      properties:
        inputs: {type: object, additionalProperties: {$ref: "#/components/schemas/GraphInput"}}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        fetch: {type: array, items: {type: string}}
      example:
        inputs: {x: {dtype: float32, shape: [-1]}}
        steps: [{op: mul, inputs: [x, 2], outputs: [out]}]
        fetch: [out]
    ServerMetadata:
      type: object
      required: [name, version, extensions]
      properties:
        name: {type: string}
        version: {type: string}
        extensions: {type: array, items: {type: string}}
      example: {name: tensord, version: v1.0.0, extensions: [binary_tensor_data, statistics]}
    Datatype:
      type: string
      description: BYTES is the dtype string. INVALID is the output of a saved graph that cannot be traced at present.
      enum: [BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FP16, BF16, FP32, FP64, BYTES, INVALID]
    TensorMetadata:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {$ref: "#/components/schemas/Datatype"}
        shape: {$ref: "#/components/schemas/Shape"}
        labels: {type: array, items: {type: string}, description: "The classes or features along the last axis, where the model names them."}
    ModelMetadata:
      type: object
      required: [name, versions, platform, inputs, outputs]
      properties:
        name: {type: string}
        versions: {type: array, items: {type: string}}
        platform: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}
        outputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}
      example:
        name: double
        versions: ["1"]
        platform: tensord_graph
        inputs: [{name: x, datatype: FP32, shape: [-1]}]
        outputs: [{name: out, datatype: FP32, shape: [-1]}]
    ModelReadiness:
      type: object
      required: [name, ready]
      properties:
        name: {type: string}
        ready: {type: boolean}
      example: {name: double, ready: true}
    ModelConfig:
      type: object
      required: [name, platform, max_batch_size]
      additionalProperties: true
      properties:
        name: {type: string}
        platform: {type: string}
        max_batch_size: {type: integer}
      example: {name: double, platform: tensord_graph, max_batch_size: 0}
    InferParameters:
      type: object
      description: |
        `"input:NAME": "stored"` feeds an input from a stored tensor. `"store:OUTPUT": "name"` keeps an output
        on the device, and leaves it out of the answer.
      additionalProperties: true
      properties:
        device: {$ref: "#/components/schemas/DeviceChoice"}
        strict: {type: boolean}
        precision: {$ref: "#/components/schemas/Precision"}
        ttl: {$ref: "#/components/schemas/TTL"}
        persist: {type: boolean, description: For the stored outputs.}
        binary_data_output: {type: boolean}
        priority: {type: integer, format: int64, description: 1 is the highest.}
        timeout: {type: integer, format: int64, description: "Microseconds in the queue, where the model's policy allows it."}
    BinarySize:
      type: object
      properties:
        binary_data_size: {type: integer, format: int64, description: "The tensor's bytes after the JSON, in place of data."}
    InferInput:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {$ref: "#/components/schemas/Datatype"}
        shape: {$ref: "#/components/schemas/Shape"}
        data: {$ref: "#/components/schemas/NestedValues"}
        parameters: {$ref: "#/components/schemas/BinarySize"}
    OutputParameters:
      type: object
      properties:
        binary_data: {type: boolean}
        classification: {type: integer, description: "Answer with this many of the largest values, as `value:index:label`."}
    RequestedOutput:
      type: object
      required: [name]
      properties:
        name: {type: string}
        parameters: {$ref: "#/components/schemas/OutputParameters"}
    InferRequest:
      type: object
      properties:
        id: {type: string}
        parameters: {$ref: "#/components/schemas/InferParameters"}
        inputs: {type: array, items: {$ref: "#/components/schemas/InferInput"}}
        outputs: {type: array, description: All if left out., items: {$ref: "#/components/schemas/RequestedOutput"}}
      example: {inputs: [{name: x, datatype: FP32, shape: [2], data: [1, 2]}]}
    ClassText: {type: string}
    OutputValue:
      anyOf: [{$ref: "#/components/schemas/Value"}, {$ref: "#/components/schemas/ClassText"}]
    InferOutput:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {$ref: "#/components/schemas/Datatype"}
        shape: {$ref: "#/components/schemas/Shape"}
        data: {type: array, items: {$ref: "#/components/schemas/OutputValue"}}
        parameters: {$ref: "#/components/schemas/BinarySize"}
    InferDecision:
      type: object
      required: [backend_requested, backend_executed]
      properties:
        backend_requested: {type: string}
        backend_executed: {type: string}
        backend_reason_code: {$ref: "#/components/schemas/ReasonCode"}
        backend_reason: {type: string}
    InferResponse:
      type: object
      required: [model_name, model_version, parameters, outputs]
      properties:
        id: {type: string}
        model_name: {type: string}
        model_version: {type: string}
        parameters: {$ref: "#/components/schemas/InferDecision"}
        outputs: {type: array, items: {$ref: "#/components/schemas/InferOutput"}}
      example:
        model_name: double
        model_version: "1"
        parameters: {backend_requested: auto, backend_executed: "cuda:0"}
        outputs: [{name: out, datatype: FP32, shape: [2], data: [2, 4]}]
    Tally:
      type: object
      required: [count, ns]
      properties:
        count: {type: integer, format: int64}
        ns: {type: integer, format: int64}
    InferenceStatistics:
      type: object
      required: [success, fail, queue, compute_input, compute_infer, compute_output, cache_hit, cache_miss]
      properties:
        success: {$ref: "#/components/schemas/Tally"}
        fail: {$ref: "#/components/schemas/Tally"}
        queue: {$ref: "#/components/schemas/Tally"}
        compute_input: {$ref: "#/components/schemas/Tally"}
        compute_infer: {$ref: "#/components/schemas/Tally"}
        compute_output: {$ref: "#/components/schemas/Tally"}
        cache_hit: {$ref: "#/components/schemas/Tally"}
        cache_miss: {$ref: "#/components/schemas/Tally"}
    BatchStatistics:
      type: object
      required: [batch_size, compute_input, compute_infer, compute_output]
      properties:
        batch_size: {type: integer, description: "Rows, without the padding."}
        compute_input: {$ref: "#/components/schemas/Tally"}
        compute_infer: {$ref: "#/components/schemas/Tally"}
        compute_output: {$ref: "#/components/schemas/Tally"}
    ModelStatistics:
      type: object
      required: [name, version, last_inference, inference_count, execution_count, inference_stats, batch_stats]
      properties:
        name: {type: string}
        version: {type: string}
        last_inference: {type: integer, format: int64, description: Unix milliseconds.}
        inference_count: {type: integer, format: int64, description: Rows.}
        execution_count: {type: integer, format: int64, description: Runs.}
        inference_stats: {$ref: "#/components/schemas/InferenceStatistics"}
        batch_stats: {type: array, items: {$ref: "#/components/schemas/BatchStatistics"}}
        response_stats: {type: object, description: Always empty.}
        memory_usage: {type: array, description: Always empty., items: {type: object}}
    StatisticsList:
      type: object
      required: [model_stats]
      properties:
        model_stats: {type: array, items: {$ref: "#/components/schemas/ModelStatistics"}}
      example:
        model_stats:
          - name: double
            version: "1"
            last_inference: 1798186123559
            inference_count: 2
            execution_count: 1
            inference_stats:
              success: {count: 1, ns: 297124}
              fail: {count: 0, ns: 0}
              queue: {count: 1, ns: 7471}
              compute_input: {count: 1, ns: 206097}
              compute_infer: {count: 1, ns: 67591}
              compute_output: {count: 1, ns: 0}
              cache_hit: {count: 0, ns: 0}
              cache_miss: {count: 0, ns: 0}
            batch_stats:
              - {batch_size: 2, compute_input: {count: 1, ns: 206097}, compute_infer: {count: 1, ns: 67591}, compute_output: {count: 1, ns: 0}}
    IndexRequest:
      type: object
      properties:
        ready: {type: boolean, description: Only the versions that are served.}
      example: {ready: true}
    IndexEntry:
      type: object
      required: [name]
      properties:
        name: {type: string}
        version: {type: string}
        state: {$ref: "#/components/schemas/ModelState"}
        reason: {type: string}
    RepositoryIndex: {type: array, items: {$ref: "#/components/schemas/IndexEntry"}, example: [{name: double, version: "1", state: READY}]}
    LoadRequest:
      type: object
      properties:
        parameters:
          type: object
          description: |
            `config` holds JSON that replaces config.pbtxt; `{}` takes everything from the model. Each `file:PATH`,
            such as `file:1/model.onnx`, holds base64. Together they replace the model's folder, and need `config`.
          additionalProperties: {type: string}
      example: {}
    UnloadRequest:
      type: object
      properties:
        parameters:
          type: object
          properties:
            unload_dependents: {type: boolean, description: Also the models that were loaded along with it.}
      example: {parameters: {unload_dependents: false}}
    Health:
      type: string
      description: A `degraded` device works and needs attention. An `unhealthy` or `lost` one gets no new work.
      enum: [healthy, degraded, unhealthy, lost]
    DeviceInfo:
      type: object
      required: [id, uuid, name, health, memory, telemetry]
      additionalProperties: false
      properties:
        id: {type: string, description: "`cpu`, `cuda:N`, or `nvml:N` for a GPU that only NVML sees."}
        uuid: {type: string, description: Empty for the CPU.}
        name: {type: string}
        health: {$ref: "#/components/schemas/Health"}
        reason: {type: string, description: Why it is not healthy.}
        memory: {$ref: "#/components/schemas/DeviceMemory"}
        telemetry: {$ref: "#/components/schemas/Telemetry"}
      example: &deviceInfo
        id: "cuda:0"
        uuid: GPU-5e2c8f0a-1b7d-4c39-9a60-3f41d2e87b15
        name: NVIDIA H100 80GB HBM3
        health: unhealthy
        reason: "Xid 48: double-bit ECC error"
        memory: {total_bytes: 85520809984, held_bytes: 1073741824}
        telemetry: {temperature_celsius: 41, power_watts: 118.5}
    DeviceList:
      type: object
      required: [devices]
      additionalProperties: false
      properties:
        devices: {type: array, items: {$ref: "#/components/schemas/DeviceInfo"}}
      example: {devices: [*deviceInfo]}
    DeviceMemory:
      type: object
      description: What is not known is left out.
      additionalProperties: false
      properties:
        total_bytes: {type: integer, format: int64}
        used_bytes: {type: integer, format: int64, description: By all processes.}
        free_bytes: {type: integer, format: int64}
        held_bytes: {type: integer, format: int64, description: What this server counts against its limit.}
        limit_bytes: {type: integer, format: int64}
    Telemetry:
      type: object
      description: One reading, and the `data` of a `telemetry` event. What a device cannot measure is left out.
      additionalProperties: false
      properties:
        time: {type: string, format: date-time}
        memory_total_bytes: {type: integer, format: int64}
        memory_used_bytes: {type: integer, format: int64}
        memory_free_bytes: {type: integer, format: int64}
        utilization_percent: {type: number, format: double}
        memory_utilization_percent: {type: number, format: double}
        temperature_celsius: {type: number, format: double}
        power_watts: {type: number, format: double}
        power_limit_watts: {type: number, format: double}
        energy_joules: {type: number, format: double, description: Since the driver was loaded.}
        sm_clock_mhz: {type: integer}
        memory_clock_mhz: {type: integer}
        pstate: {type: integer}
        clock_reasons: {type: array, items: {type: string}}
        ecc_corrected: {type: integer, format: int64}
        ecc_uncorrected: {type: integer, format: int64}
    Severity:
      type: string
      description: A `critical` event is one that makes a device `unhealthy` or `lost`.
      enum: [info, warning, critical]
    EventType:
      type: string
      enum: [xid, single_bit_ecc, double_bit_ecc, single_bit_ecc_storm, pstate, clock, power_source, mig_config,
        dram_retirement, dram_retirement_failure, non_fatal_poison, fatal_poison, gpu_unavailable, recovery_action,
        driver_bind, driver_unbind, gpu_lost, health, fallback, memory_pressure, model, residency, tensor, telemetry, hello, gap]
    Event:
      type: object
      required: [seq, time, type, severity, message, count, data]
      additionalProperties: false
      properties:
        seq: {type: integer, format: int64, description: "Starts from the clock, in microseconds, so it rises across restarts."}
        time: {type: string, format: date-time}
        type: {$ref: "#/components/schemas/EventType"}
        severity: {$ref: "#/components/schemas/Severity"}
        device: {type: string}
        uuid: {type: string}
        message: {type: string}
        count: {type: integer, description: How many events of a burst this one stands for.}
        data: {type: object, additionalProperties: true, description: "Depends on the type. An Xid's has `xid`, `name`, `cause`, `action` and, under MIG, the instance ids."}
      example: &event
        seq: 1798180000000042
        time: "2026-12-25T06:26:40.123Z"
        type: xid
        severity: warning
        device: "cuda:0"
        message: "Xid 43: channel stopped by a fault"
        count: 1
        data: {xid: 43, name: channel stopped by a fault, action: Restart that process. The GPU needs nothing.}
    EventList:
      type: object
      required: [events, seq]
      additionalProperties: false
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        seq: {type: integer, format: int64, description: "The newest seq, and so the `after` of the next request."}
        gap: {$ref: "#/components/schemas/Event"}
      example: {events: [*event], seq: 1798180000000042}
    Liveness:
      type: object
      required: [live]
      properties: {live: {type: boolean}}
      example: {live: true}
    Readiness:
      type: object
      required: [ready]
      properties: {ready: {type: boolean}}
      example: {ready: true}

    PlanFormat: {type: string, enum: [json, text, dot]}
    Plan:
      type: object
      required: [backend, streams, peak_bytes, nodes, steps]
      additionalProperties: false
      properties:
        backend: {type: string, description: The device that the plan is for.}
        streams: {type: integer}
        peak_bytes: {type: integer, format: int64, description: "Working memory, apart from stored tensors and weights."}
        nodes: {type: array, items: {$ref: "#/components/schemas/PlanNode"}}
        steps: {type: array, items: {$ref: "#/components/schemas/PlanStep"}}
        repeats: {type: array, items: {$ref: "#/components/schemas/PlanRepeat"}, description: "The loops, an outer one before those that it holds."}
      example:
        backend: "cuda:0"
        streams: 1
        peak_bytes: 256
        nodes: [{id: 0, op: input, name: a}, {id: 1, op: neg, name: result}]
        steps:
          - {kind: kernel_launch, stream: 0, nodes: [1], function_name: map_neg, config: {grid: [1, 1, 1], block: [256, 1, 1], shared_bytes: 0}}
          - {kind: memcpy, stream: 0, node: 1, dir: d2h, size_bytes: 16}
          - {kind: barrier, stream: 0, node: 1}
    PlanRepeat:
      type: object
      description: The steps from `first` up to, but without, `end` run `rounds` times.
      required: [first, end, rounds, scans, stacks]
      additionalProperties: false
      properties:
        first: {type: integer}
        end: {type: integer}
        rounds: {type: integer, format: int64}
        scans: {type: integer, description: So many of the first steps are copies that read further on in each round.}
        stacks: {type: integer, description: So many of the last steps are copies that write further on in each round.}
    PlanNode:
      type: object
      required: [id, op, name]
      additionalProperties: false
      properties:
        id: {type: integer}
        op: {type: string}
        name: {type: string}
    PlanStepKind: {type: string, enum: [kernel_launch, memcpy, memset, event_record, event_wait, host_callback, barrier]}
    CopyDirection: {type: string, enum: [h2d, d2h, d2d]}
    PlanStep:
      type: object
      description: Has the fields of its kind.
      required: [kind, stream]
      additionalProperties: false
      properties:
        kind: {$ref: "#/components/schemas/PlanStepKind"}
        stream: {type: integer}
        nodes: {type: array, items: {type: integer}, description: "Of a kernel_launch; several when fused."}
        function_name: {type: string, description: Of a kernel_launch.}
        config: {$ref: "#/components/schemas/LaunchConfig"}
        node: {type: integer, description: "Of a memcpy, memset, host_callback or barrier."}
        dir: {$ref: "#/components/schemas/CopyDirection"}
        size_bytes: {type: integer, format: int64, description: Of a memcpy or memset.}
        value: {type: integer, description: The byte of a memset.}
        event_id: {type: integer, description: Of an event_record or event_wait.}
        label: {type: string, description: Of a host_callback.}
        start_us: {type: number, format: double, description: "In a profile, microseconds from the start of the run."}
        duration_us: {type: number, format: double}
    LaunchConfig:
      type: object
      description: Zero for a library call, which picks its own.
      required: [grid, block, shared_bytes]
      additionalProperties: false
      properties:
        grid: {type: array, items: {type: integer}}
        block: {type: array, items: {type: integer}}
        shared_bytes: {type: integer}

    Runtime:
      type: object
      required: [version, go_version, cpu, cuda, nvml]
      additionalProperties: false
      properties:
        version: {type: string}
        go_version: {type: string}
        cpu: {$ref: "#/components/schemas/CPUInfo"}
        cuda: {$ref: "#/components/schemas/CUDAInfo"}
        nvml: {$ref: "#/components/schemas/NVMLInfo"}
        role: {type: string, description: "The role of the caller's key: `read`, `use` or `admin`. A server without keys says `admin`."}
      example:
        version: v1.0.0
        go_version: go1.26.0
        cpu: {name: AMD EPYC, arch: amd64, features: [avx, avx2, fma], isa: avx2, threads: 8, memory_limit_bytes: 17179869184}
        cuda: {available: false, device_count: 0, unavailable_reason: the NVIDIA driver is not usable, nvrtc: {}, cublaslt: {}, devices: []}
        nvml: {available: false, unavailable_reason: libnvidia-ml.so.1 was not found}
        role: admin
    CPUInfo:
      type: object
      required: [name, arch, features, isa, threads, memory_limit_bytes]
      additionalProperties: false
      properties:
        name: {type: string}
        arch: {type: string}
        features: {type: array, items: {type: string}}
        isa: {type: string, description: The instruction set in use.}
        threads: {type: integer}
        memory_limit_bytes: {type: integer, format: int64}
    CUDAInfo:
      type: object
      required: [available, device_count, unavailable_reason, nvrtc, cublaslt, devices]
      additionalProperties: false
      properties:
        available: {type: boolean}
        device_count: {type: integer}
        unavailable_reason: {type: string, nullable: true}
        driver_version: {type: string, description: The newest CUDA that the driver supports.}
        nvrtc: {$ref: "#/components/schemas/Library"}
        cublaslt: {$ref: "#/components/schemas/Library"}
        devices: {type: array, items: {$ref: "#/components/schemas/GPUInfo"}}
    Library:
      type: object
      description: Empty if the library is missing.
      additionalProperties: false
      properties:
        version: {type: string}
        path: {type: string}
    GPUInfo:
      type: object
      required: [id, name, uuid, compute_capability, multiprocessors, memory_bytes]
      additionalProperties: false
      properties:
        id: {type: string}
        name: {type: string}
        uuid: {type: string}
        compute_capability: {type: string}
        multiprocessors: {type: integer}
        memory_bytes: {type: integer, format: int64}
    NVMLInfo:
      type: object
      required: [available, unavailable_reason]
      additionalProperties: false
      properties:
        available: {type: boolean}
        unavailable_reason: {type: string, nullable: true}
        version: {type: string}
        driver_version: {type: string}
