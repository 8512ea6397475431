package handlers

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

// parseQuery fills c.query. On /v1 it refuses what the route does not name, so that a mistyped "strict" cannot pass.
func (c *call) parseQuery(rt *route) error {
	if c.r.URL.RawQuery == "" {
		return nil
	}
	// net/url refuses a bare semicolon, which is a plain character here.
	query, err := url.ParseQuery(strings.ReplaceAll(c.r.URL.RawQuery, ";", "%3B"))
	if err != nil {
		return fault.Errorf(fault.Invalid, "the query is malformed: %w", err)
	}
	c.query = query
	if !strings.HasPrefix(rt.pattern, "/v1/") {
		return nil
	}
	known := strings.Fields(rt.query)
	for name, values := range query {
		switch repeats := slices.Contains(known, name+"..."); {
		case !repeats && !slices.Contains(known, name):
			takes := strings.ReplaceAll(strings.Join(known, ", "), "...", "")
			if takes == "" {
				takes = "none"
			}
			return fault.Errorf(fault.Invalid, "unknown query parameter %.60q; this route takes %s", name, takes)
		case !repeats && len(values) > 1:
			return fault.Errorf(fault.Invalid, "query parameter %q is given more than once", name)
		}
	}
	return nil
}

// queryValue parses a parameter into target, which it leaves alone if the parameter is absent.
func queryValue[T any](c *call, name string, target *T, parse func(string) (T, error)) error {
	values := c.query[name]
	if len(values) == 0 {
		return nil
	}
	value, err := parse(values[0])
	if err != nil {
		return fault.Errorf(fault.Invalid, "query parameter %q: %w", name, err)
	}
	*target = value
	return nil
}

// firstError returns the first error that is not nil.
func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func parseText(text string) (string, error) { return text, nil }

// parseBool takes a parameter with no value, as in "?strict", for true.
func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, errors.New("expected true or false")
	}
	return value || text == "", nil
}

// parseCount reads a whole number that is not negative.
func parseCount(text string) (int, error) {
	value, err := strconv.Atoi(text)
	if err != nil || value < 0 {
		return 0, errors.New("expected a whole number, 0 or more")
	}
	return value, nil
}

// optional adapts a parser to a target that tells an absent parameter from its zero value.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}
