package config

// The sections that change nothing here. They are spelled out so that a mistyped field in one is still an error.

type toggle struct {
	Enable bool `json:"enable"`
}

type optimization struct {
	Graph *struct {
		Level int32 `json:"level"`
	} `json:"graph"`
	Priority     priority `json:"priority"`
	CUDA         *cuda    `json:"cuda"`
	Accelerators *struct {
		GPU []plugin `json:"gpu_execution_accelerator"`
		CPU []plugin `json:"cpu_execution_accelerator"`
	} `json:"execution_accelerators"`
	InputPinnedMemory           *toggle `json:"input_pinned_memory"`
	OutputPinnedMemory          *toggle `json:"output_pinned_memory"`
	GatherKernelBufferThreshold uint32  `json:"gather_kernel_buffer_threshold"`
	EagerBatching               bool    `json:"eager_batching"`
}

type priority int32

func (priority) names() []string { return []string{"PRIORITY_DEFAULT", "PRIORITY_MAX", "PRIORITY_MIN"} }

type cuda struct {
	Graphs         bool `json:"graphs"`
	BusyWaitEvents bool `json:"busy_wait_events"`
	GraphSpecs     []struct {
		graphShapes
		LowerBound *graphShapes `json:"graph_lower_bound"`
	} `json:"graph_spec"`
	OutputCopyStream bool `json:"output_copy_stream"`
}

type graphShapes struct {
	BatchSize int32 `json:"batch_size"`
	Inputs    map[string]struct {
		Dims []int `json:"dim"`
	} `json:"input"`
}

type plugin struct {
	Name       string            `json:"name"`
	Parameters map[string]string `json:"parameters"`
}

type repositoryAgents struct {
	Agents []plugin `json:"agents"`
}

type transactionPolicy struct {
	Decoupled bool `json:"decoupled"`
}

type operations struct {
	Libraries []string `json:"op_library_filename"`
}

type metrics struct {
	Controls []struct {
		Identifier *struct {
			Family string `json:"family"`
		} `json:"metric_identifier"`
		Histogram *struct {
			Buckets []float64 `json:"buckets"`
		} `json:"histogram_options"`
	} `json:"metric_control"`
}

type rateLimiter struct {
	Resources []struct {
		Name   string `json:"name"`
		Global bool   `json:"global"`
		Count  uint32 `json:"count"`
	} `json:"resources"`
	Priority uint32 `json:"priority"`
}

type secondaryDevice struct {
	Kind     secondaryKind `json:"kind"`
	DeviceID int           `json:"device_id"`
}

type secondaryKind int32

func (secondaryKind) names() []string { return []string{"KIND_NVDLA"} }
