package fault

import (
	"maps"
	"net/http"
	"slices"

	"google.golang.org/grpc/codes"
)

// Code is the kind of an error, as the API's "code" field spells it.
type Code string

// The codes. ErrorCode in openapi.yaml describes each, and a test checks that it lists the same.
const (
	Invalid             Code = "invalid_request"
	UnknownOp           Code = "unknown_op"
	TooMuchWork         Code = "too_much_work"
	DTypeChange         Code = "dtype_change"
	AnswerTooLarge      Code = "answer_too_large"
	IndexOutOfRange     Code = "index_out_of_range"
	InvalidModel        Code = "invalid_model"
	ModelNotReady       Code = "model_not_ready"
	Unauthorized        Code = "unauthorized"
	Forbidden           Code = "forbidden"
	NotFound            Code = "not_found"
	TensorNotFound      Code = "tensor_not_found"
	SessionNotFound     Code = "session_not_found"
	ModelNotFound       Code = "model_not_found"
	DeviceNotFound      Code = "device_not_found"
	MethodNotAllowed    Code = "method_not_allowed"
	TooSlow             Code = "too_slow"
	NameTaken           Code = "name_taken"
	ReadOnly            Code = "read_only"
	StillFaulty         Code = "still_faulty"
	GPULost             Code = "gpu_lost"
	DeviceFailed        Code = "device_failed"
	PreconditionFailed  Code = "precondition_failed"
	BodyTooLarge        Code = "body_too_large"
	UnsupportedEncoding Code = "unsupported_encoding"
	UnsupportedOp       Code = "unsupported_op"
	UnsupportedDType    Code = "unsupported_dtype"
	Canceled            Code = "canceled"
	Internal            Code = "internal"
	Busy                Code = "busy"
	NotLive             Code = "not_live"
	NotReady            Code = "not_ready"
	ModelUnavailable    Code = "model_unavailable"
	NotBuilt            Code = "not_built"
	NoDriver            Code = "no_driver"
	NoDevice            Code = "no_device"
	MissingLibrary      Code = "missing_library"
	StrictFallback      Code = "strict_fallback"
	Timeout             Code = "timeout"
	LimitExceeded       Code = "limit_exceeded"
	DiskFull            Code = "disk_full"
	OutOfMemory         Code = "out_of_memory"
)

// StatusClientClosed is nginx's status for a client that hung up. Only metrics see it.
const StatusClientClosed = 499

// Status is how a code is reported on each transport.
type Status struct {
	HTTP int
	GRPC codes.Code
}

var statuses = map[Code]Status{
	Invalid:             {http.StatusBadRequest, codes.InvalidArgument},
	UnknownOp:           {http.StatusBadRequest, codes.InvalidArgument},
	TooMuchWork:         {http.StatusBadRequest, codes.InvalidArgument},
	DTypeChange:         {http.StatusBadRequest, codes.InvalidArgument},
	AnswerTooLarge:      {http.StatusBadRequest, codes.InvalidArgument},
	IndexOutOfRange:     {http.StatusBadRequest, codes.InvalidArgument},
	InvalidModel:        {http.StatusBadRequest, codes.InvalidArgument},
	ModelNotReady:       {http.StatusBadRequest, codes.Unavailable},
	Unauthorized:        {http.StatusUnauthorized, codes.Unauthenticated},
	Forbidden:           {http.StatusForbidden, codes.PermissionDenied},
	NotFound:            {http.StatusNotFound, codes.NotFound},
	TensorNotFound:      {http.StatusNotFound, codes.NotFound},
	SessionNotFound:     {http.StatusNotFound, codes.NotFound},
	ModelNotFound:       {http.StatusNotFound, codes.NotFound},
	DeviceNotFound:      {http.StatusNotFound, codes.NotFound},
	MethodNotAllowed:    {http.StatusMethodNotAllowed, codes.Unimplemented},
	TooSlow:             {http.StatusRequestTimeout, codes.DeadlineExceeded},
	NameTaken:           {http.StatusConflict, codes.AlreadyExists},
	ReadOnly:            {http.StatusConflict, codes.FailedPrecondition},
	StillFaulty:         {http.StatusConflict, codes.FailedPrecondition},
	GPULost:             {http.StatusGone, codes.Unavailable},
	DeviceFailed:        {http.StatusGone, codes.Unavailable},
	PreconditionFailed:  {http.StatusPreconditionFailed, codes.FailedPrecondition},
	BodyTooLarge:        {http.StatusRequestEntityTooLarge, codes.ResourceExhausted},
	UnsupportedEncoding: {http.StatusUnsupportedMediaType, codes.Unimplemented},
	UnsupportedOp:       {http.StatusUnprocessableEntity, codes.Unimplemented},
	UnsupportedDType:    {http.StatusUnprocessableEntity, codes.Unimplemented},
	Canceled:            {StatusClientClosed, codes.Canceled},
	Internal:            {http.StatusInternalServerError, codes.Internal},
	Busy:                {http.StatusServiceUnavailable, codes.Unavailable},
	NotLive:             {http.StatusServiceUnavailable, codes.Unavailable},
	NotReady:            {http.StatusServiceUnavailable, codes.Unavailable},
	ModelUnavailable:    {http.StatusServiceUnavailable, codes.Unavailable},
	NotBuilt:            {http.StatusServiceUnavailable, codes.Unavailable},
	NoDriver:            {http.StatusServiceUnavailable, codes.Unavailable},
	NoDevice:            {http.StatusServiceUnavailable, codes.Unavailable},
	MissingLibrary:      {http.StatusServiceUnavailable, codes.Unavailable},
	StrictFallback:      {http.StatusServiceUnavailable, codes.Unavailable},
	Timeout:             {http.StatusGatewayTimeout, codes.DeadlineExceeded},
	LimitExceeded:       {http.StatusInsufficientStorage, codes.ResourceExhausted},
	DiskFull:            {http.StatusInsufficientStorage, codes.ResourceExhausted},
	OutOfMemory:         {http.StatusInsufficientStorage, codes.ResourceExhausted},
}

// Status returns the code's status. An unknown code is the server's own fault.
func (c Code) Status() Status {
	if status, ok := statuses[c]; ok {
		return status
	}
	return statuses[Internal]
}

// Codes returns all codes, sorted.
func Codes() []Code { return slices.Sorted(maps.Keys(statuses)) }
