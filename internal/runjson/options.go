package runjson

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/store"
)

const optionFields = "device, strict, precision, ttl, persist, if_version, profile"

// Given holds the options of a request, each nil until its query or its body gives it.
type Given struct {
	Device    *string
	Strict    *bool
	Precision *backend.Precision
	store.Keep
	IfVersion map[string]int64
	Profile   bool
}

// Options returns them as the engine takes them.
func (g *Given) Options() engine.Options {
	return engine.Options{
		Placement: engine.Placement{Device: orZero(g.Device), Strict: orZero(g.Strict)},
		Precision: orZero(g.Precision), Keep: g.Keep, IfVersion: g.IfVersion, Profile: g.Profile,
	}
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// UploadFields read the options that may stand beside the data of an upload in JSON.
func (g *Given) UploadFields() map[string]func(value []byte) error {
	fields := map[string]func([]byte) error{}
	for _, field := range []string{"device", "strict", "ttl", "persist"} {
		fields[field] = func(value []byte) error { return (&Decoder{Scanner: jsonscan.New(value, 1)}).Option(field, g) }
	}
	return fields
}

// Option reads the value of one of the options.
func (d *Decoder) Option(field string, given *Given) (err error) {
	switch field {
	case "device":
		err = setOnce(&given.Device, parsed(d, ParseDevice))
	case "strict":
		err = setOnce(&given.Strict, d.Bool)
	case "precision":
		err = setOnce(&given.Precision, parsed(d, backend.ParsePrecision))
	case "ttl":
		err = setOnce(&given.TTL, parsed(d, ParseTTL))
	case "persist":
		err = setOnce(&given.Persist, d.Bool)
	case "if_version":
		given.IfVersion, err = table(d, d.Int)
	case "profile":
		given.Profile, err = d.Bool()
	}
	return err
}

// setOnce refuses a body that contradicts the query, since either choice would ignore something asked for.
func setOnce[T comparable](target **T, read func() (T, error)) error {
	value, err := read()
	if err == nil && *target != nil && **target != value {
		return fmt.Errorf("it is %v here and %v in the query; give it once", value, **target)
	}
	*target = &value
	return err
}

func parsed[T any](d *Decoder, parse func(string) (T, error)) func() (T, error) {
	return func() (T, error) {
		text, err := d.Text()
		if err != nil {
			return *new(T), err
		}
		return parse(text)
	}
}

// ParseDevice checks a choice of device.
func ParseDevice(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty; use auto, cpu, cuda or cuda:N")
	}
	return text, engine.CheckDevice(text)
}

// ParseTTL reads a time to live such as 10m or 7d. Zero is for good.
func ParseTTL(text string) (time.Duration, error) {
	const day, mostDays = 24 * time.Hour, 36500
	if digits, found := strings.CutSuffix(text, "d"); found {
		if days, err := strconv.Atoi(digits); err == nil && days >= 0 && days <= mostDays {
			return time.Duration(days) * day, nil
		}
	}
	if ttl, err := time.ParseDuration(text); err == nil && ttl >= 0 && ttl <= mostDays*day {
		return ttl, nil
	}
	return 0, fmt.Errorf("%.40q is no time to live; use one such as 30s, 10m, 2h or 7d, or 0 for none", text)
}
