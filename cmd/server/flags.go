package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// flagsFromEnvironment sets each flag that the command line left out from its variable. An empty variable counts as unset.
func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "TENSORD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && flag.Name != "help" && flag.Name != "version" {
			if setErr := flags.Set(flag.Name, value); setErr != nil && flag.Value.Type() == "bool" {
				err = errors.Join(err, usagef("%s is %.40q; use 1 or true, 0 or false", name, value))
			} else if setErr != nil {
				err = errors.Join(err, usagef("%s: %w", name, setErr))
			}
		}
	})
	return err
}

// checkedFlag is a flag with a parser of its own. Its default is the value that the target has.
type checkedFlag[T comparable] struct {
	target   *T
	typeName string
	parse    func(string) (T, error)
	format   func(T) string
}

func (f checkedFlag[T]) Type() string { return f.typeName }

func (f checkedFlag[T]) String() string {
	switch {
	case f.target == nil || *f.target == *new(T):
		return ""
	case f.format != nil:
		return f.format(*f.target)
	}
	return fmt.Sprint(*f.target)
}

func (f checkedFlag[T]) Set(text string) error {
	value, err := f.parse(text)
	if err == nil {
		*f.target = value
	}
	return err
}

// sizeFlag is a number of bytes, such as 8GiB.
func sizeFlag(target *int) pflag.Value {
	return checkedFlag[int]{target, "size", parseSize, formatSize}
}

// countFlag is a whole number above zero.
func countFlag(target *int) pflag.Value {
	return checkedFlag[int]{target: target, typeName: "int", parse: func(text string) (int, error) {
		if count, err := strconv.Atoi(text); err == nil && count > 0 {
			return count, nil
		}
		return 0, errors.New("expected a whole number above 0")
	}}
}

// durationFlag is a time above zero.
func durationFlag(target *time.Duration) pflag.Value {
	return checkedFlag[time.Duration]{target: target, typeName: "duration", parse: func(text string) (time.Duration, error) {
		if duration, err := time.ParseDuration(text); err == nil && duration > 0 {
			return duration, nil
		}
		return 0, errors.New("expected a time above 0, such as 30s or 1h")
	}}
}

// sizeUnits are in lower case and without their "B", as Kubernetes writes them.
var sizeUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

func parseSize(text string) (int, error) {
	text = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "b")
	digits := strings.TrimRight(text, "kmgti")
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if size := number * sizeUnits[text[len(digits):]]; err == nil && size >= 1 && size < math.MaxInt64/2 {
		return int(size), nil
	}
	return 0, errors.New("expected a size above 0, such as 512MiB or 8GiB")
}

func formatSize(bytes int) string {
	size, unit := float64(bytes), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	return strconv.FormatFloat(math.Round(size*10)/10, 'f', -1, 64) + unit
}
