// Package config reads Triton's model configuration, as config.pbtxt and as JSON.
//
// The structs are the schema: their tags name the fields, and the protobuf
// descriptor that the parsers and gRPC need is derived from them. A field's number
// is its place in the struct, unless a proto tag gives it, or for an Output an output tag.
package config

import "github.com/tensord/tensord/tensor"

// Model is the whole configuration.
type Model struct {
	Name                 string         `json:"name" proto:"1"`
	Platform             string         `json:"platform" proto:"2"`
	Backend              string         `json:"backend" proto:"17"`
	Runtime              string         `json:"runtime" proto:"25"`
	VersionPolicy        *VersionPolicy `json:"version_policy" proto:"3"`
	MaxBatchSize         *int32         `json:"max_batch_size" proto:"4"`
	Inputs               []Input        `json:"input" proto:"5"`
	Outputs              []Output       `json:"output" proto:"6"`
	DefaultModelFilename string         `json:"default_model_filename" proto:"8"`

	DynamicBatching  *DynamicBatching     `json:"dynamic_batching" proto:"11"`
	SequenceBatching *SequenceBatching    `json:"sequence_batching" proto:"13"`
	Ensemble         *Ensemble            `json:"ensemble_scheduling" proto:"15"`
	InstanceGroups   []InstanceGroup      `json:"instance_group" proto:"7"`
	Parameters       map[string]Parameter `json:"parameters" proto:"14"`
	Warmups          []Warmup             `json:"model_warmup" proto:"16"`

	// These have no meaning here.
	Optimization     *optimization     `json:"optimization" proto:"12"`
	ResponseCache    *toggle           `json:"response_cache" proto:"24"`
	CCModelFilenames map[string]string `json:"cc_model_filenames" proto:"9"`
	MetricTags       map[string]string `json:"metric_tags" proto:"10"`
	Operations       *operations       `json:"model_operations" proto:"18"`
	Metrics          *metrics          `json:"model_metrics" proto:"26"`

	// These cannot be honoured, so what is inside them does not matter.
	BatchInputs       []struct{}         `json:"batch_input" proto:"20"`
	BatchOutputs      []struct{}         `json:"batch_output" proto:"21"`
	RepositoryAgents  *repositoryAgents  `json:"model_repository_agents" proto:"23"`
	TransactionPolicy *transactionPolicy `json:"model_transaction_policy" proto:"19"`
}

// MaxBatch returns max_batch_size, or 0 if it is not given.
func (m *Model) MaxBatch() int {
	if m.MaxBatchSize == nil {
		return 0
	}
	return int(*m.MaxBatchSize)
}

// Tensor is what inputs and outputs have in common. With a max_batch_size, Dims and Reshape omit the batch axis.
type Tensor struct {
	Name     string   `json:"name"`
	DataType DataType `json:"data_type"`
	// Dims is the shape that clients see, and Reshape the one that the graph has.
	Dims          []int    `json:"dims" proto:"4" output:"3"`
	Reshape       *Reshape `json:"reshape" proto:"5"`
	IsShapeTensor bool     `json:"is_shape_tensor" proto:"6"`
	IsNonLinear   bool     `json:"is_non_linear_format_io" proto:"9" output:"7"`
}

// Reshape is a tensor's shape in the graph.
type Reshape struct {
	Shape []int `json:"shape"`
}

// Input describes one input.
type Input struct {
	Tensor
	Format           Format `json:"format" proto:"3"`
	Optional         bool   `json:"optional" proto:"8"`
	AllowRaggedBatch bool   `json:"allow_ragged_batch" proto:"7"`
}

// Output describes one output.
type Output struct {
	Tensor
	LabelFilename string `json:"label_filename" proto:"4"`
}

// VersionPolicy has one of its fields set.
type VersionPolicy struct {
	Latest   *Latest   `json:"latest"`
	All      *struct{} `json:"all"`
	Specific *Specific `json:"specific"`
}

// Latest serves the highest versions.
type Latest struct {
	NumVersions uint32 `json:"num_versions"`
}

// Specific serves the listed versions.
type Specific struct {
	Versions []int `json:"versions"`
}

// InstanceGroup says where a model runs, and how many of its runs may overlap.
type InstanceGroup struct {
	Name             string            `json:"name" proto:"1"`
	Kind             Kind              `json:"kind" proto:"4"`
	Count            int32             `json:"count" proto:"2"`
	GPUs             []int32           `json:"gpus" proto:"3"`
	Passive          bool              `json:"passive" proto:"7"`
	Profile          []string          `json:"profile" proto:"5"`
	HostPolicy       string            `json:"host_policy" proto:"9"`
	RateLimiter      *rateLimiter      `json:"rate_limiter" proto:"6"`
	SecondaryDevices []secondaryDevice `json:"secondary_devices" proto:"8"`
}

// DynamicBatching tunes the queue.
type DynamicBatching struct {
	PreferredBatchSizes []int32                `json:"preferred_batch_size"`
	MaxQueueDelay       uint64                 `json:"max_queue_delay_microseconds"`
	PreserveOrdering    bool                   `json:"preserve_ordering"`
	PriorityLevels      uint64                 `json:"priority_levels"`
	DefaultPriority     uint64                 `json:"default_priority_level"`
	DefaultPolicy       *QueuePolicy           `json:"default_queue_policy"`
	PriorityPolicies    map[uint64]QueuePolicy `json:"priority_queue_policy"`
}

// QueuePolicy bounds the queue of one priority level. Zero means no bound.
type QueuePolicy struct {
	TimeoutAction        TimeoutAction `json:"timeout_action"`
	DefaultTimeout       uint64        `json:"default_timeout_microseconds"`
	AllowTimeoutOverride bool          `json:"allow_timeout_override"`
	MaxQueueSize         uint32        `json:"max_queue_size"`
}

// Warmup is a request that runs before a version is served.
type Warmup struct {
	Name      string                 `json:"name"`
	BatchSize uint32                 `json:"batch_size"`
	Inputs    map[string]WarmupInput `json:"inputs"`
	Count     uint32                 `json:"count"`
}

// WarmupInput is one row of an input.
type WarmupInput struct {
	DataType      DataType `json:"data_type"`
	Dims          []int    `json:"dims"`
	ZeroData      *bool    `json:"zero_data"`
	RandomData    *bool    `json:"random_data"`
	InputDataFile *string  `json:"input_data_file"`
}

// Ensemble joins other models.
type Ensemble struct {
	Steps               []EnsembleStep `json:"step"`
	MaxInflightRequests uint32         `json:"max_inflight_requests"`
}

// EnsembleStep maps the names of a model's tensors to the ensemble's.
type EnsembleStep struct {
	ModelName string `json:"model_name"`
	// ModelVersion is -1 for the latest.
	ModelVersion   int               `json:"model_version"`
	InputMap       map[string]string `json:"input_map"`
	OutputMap      map[string]string `json:"output_map"`
	ModelNamespace string            `json:"model_namespace"`
}

// Parameter is the value of a free setting.
type Parameter struct {
	StringValue string `json:"string_value"`
}

// enum is a number with names, counted from 0.
type enum interface{ names() []string }

// DataType is an element type.
type DataType int32

func (DataType) names() []string {
	return []string{"TYPE_INVALID", "TYPE_BOOL", "TYPE_UINT8", "TYPE_UINT16", "TYPE_UINT32", "TYPE_UINT64", "TYPE_INT8",
		"TYPE_INT16", "TYPE_INT32", "TYPE_INT64", "TYPE_FP16", "TYPE_FP32", "TYPE_FP64", "TYPE_STRING", "TYPE_BF16"}
}

func (t DataType) String() string { return t.names()[t] }

// DType returns the element type. It is not valid for TYPE_INVALID.
func (t DataType) DType() tensor.DType {
	dtype, _ := tensor.ParseDType(t.String()[len("TYPE_"):])
	return dtype
}

// DataTypeOf is the reverse of DType.
func DataTypeOf(dtype tensor.DType) DataType {
	for t := range DataType(len(DataType(0).names())) {
		if t.DType() == dtype {
			return t
		}
	}
	return 0
}

// Format is the order of an image's axes. It only informs clients.
type Format int32

func (Format) names() []string { return []string{"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"} }

// Kind is a kind of processor.
type Kind int32

// The kinds.
const (
	KindAuto Kind = iota
	KindGPU
	KindCPU
	KindModel
)

func (Kind) names() []string { return []string{"KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL"} }

// TimeoutAction is what happens to a request that has waited too long.
type TimeoutAction int32

// The actions.
const (
	Reject TimeoutAction = iota
	Delay
)

func (TimeoutAction) names() []string { return []string{"REJECT", "DELAY"} }
