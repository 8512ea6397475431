package api

import (
	"context"
	"net/http"
	"strconv"
	"strings"
)

// WithVersion makes DeleteModel delete only one uploaded version, and InferTensors run that version.
func WithVersion(version int) RequestEditorFn {
	return func(_ context.Context, request *http.Request) error {
		if model, ok := strings.CutSuffix(request.URL.Path, "/infer"); ok && request.Method == http.MethodPost {
			request.URL.Path = model + "/versions/" + strconv.Itoa(version) + "/infer"
			return nil
		}
		query := request.URL.Query()
		query.Set("version", strconv.Itoa(version))
		request.URL.RawQuery = query.Encode()
		return nil
	}
}
