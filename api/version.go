package api

import (
	"context"
	"net/http"
	"strconv"
)

// WithVersion makes DeleteModel delete only one uploaded version.
func WithVersion(version int) RequestEditorFn {
	return func(_ context.Context, request *http.Request) error {
		query := request.URL.Query()
		query.Set("version", strconv.Itoa(version))
		request.URL.RawQuery = query.Encode()
		return nil
	}
}
