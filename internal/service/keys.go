package service

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
)

// Role is what a key may do. Each includes those before it.
type Role int

// The roles.
const (
	RoleNone  Role = iota // of a route: it needs no key
	RoleRead              // GET routes but tensor data; the repository index
	RoleUse               // tensors, runs, inference
	RoleAdmin             // models and devices
)

var roleNames = []string{RoleNone: "none", RoleRead: "read", RoleUse: "use", RoleAdmin: "admin"}

func (r Role) String() string { return roleNames[r] }

// Keys holds API keys, as hashes. No error of its methods contains a key.
type Keys struct {
	file, adminKey string
	entries        atomic.Pointer[[]keyEntry]
}

type keyEntry struct {
	hash [sha256.Size]byte
	role Role
}

// LoadKeys reads a file of "ROLE KEY" lines and adds one admin key. Either may be empty.
func LoadKeys(file, adminKey string) (*Keys, error) {
	keys := &Keys{file: file, adminKey: strings.TrimSpace(adminKey)}
	return keys, keys.Reload()
}

// Reload reads the file again. After an error the earlier keys stay in force.
func (k *Keys) Reload() error {
	var entries []keyEntry
	if k.file != "" {
		text, err := os.ReadFile(k.file)
		if pathErr, ok := errors.AsType[*os.PathError](err); ok {
			// The name stays out of the message, in case it is a key given by mistake.
			return fmt.Errorf("the file named by --api-keys cannot be read: %w", pathErr.Err)
		}
		entries, err = parseKeys(text)
		if err != nil {
			return fmt.Errorf("%s: %w", k.file, err)
		}
	}
	if k.adminKey != "" {
		entries = append(entries, keyEntry{sha256.Sum256([]byte(k.adminKey)), RoleAdmin})
	}
	if len(entries) == 0 {
		return errors.New(`there is no API key; the file of --api-keys holds lines of "ROLE KEY"`)
	}
	k.entries.Store(&entries)
	return nil
}

func parseKeys(text []byte) ([]keyEntry, error) {
	text, err := jsonscan.UTF8(text, nil)
	if err != nil {
		return nil, err
	}
	var entries []keyEntry
	for i, line := range strings.Split(string(text), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		granted := Role(slices.Index(roleNames, strings.ToLower(fields[0])))
		if granted < RoleRead || len(fields) < 2 || len(fields) > 2 && !strings.HasPrefix(fields[2], "#") {
			return nil, fmt.Errorf(`line %d is not "ROLE KEY" with the role read, use or admin`, i+1)
		}
		entries = append(entries, keyEntry{sha256.Sum256([]byte(fields[1])), granted})
	}
	return entries, nil
}

// roleOf compares with every entry, so that its time says nothing about any key.
func (k *Keys) roleOf(key string) Role {
	hash, found := sha256.Sum256([]byte(key)), 0
	for _, entry := range *k.entries.Load() {
		found = max(found, int(entry.role)*subtle.ConstantTimeCompare(hash[:], entry.hash[:]))
	}
	return Role(found)
}

// Authorize checks the offered keys against the route's role. Serve calls it too.
func (sc *Scope) Authorize() error {
	need := sc.Role
	if sc.service.Keys == nil || need == RoleNone {
		return nil
	}
	switch have := sc.granted(); {
	case len(sc.Keys) == 0:
		return fault.Errorf(fault.Unauthorized, `this route needs an API key; send it as "Authorization: Bearer KEY"`)
	case have == RoleNone:
		return fault.Errorf(fault.Unauthorized, "the API key is not known to this server")
	case have < need:
		return fault.Errorf(fault.Forbidden, "this route needs a key with the role %v, and this key has the role %v", need, have)
	}
	return nil
}

// granted returns the highest role of the offered keys. A server without keys grants all.
func (sc *Scope) granted() Role {
	if sc.service.Keys == nil {
		return RoleAdmin
	}
	have := RoleNone
	for _, key := range sc.Keys {
		have = max(have, sc.service.Keys.roleOf(key))
	}
	return have
}

// BearerKey returns the key in the value of an Authorization header.
func BearerKey(authorization string) (key string, found bool) {
	scheme, key, _ := strings.Cut(authorization, " ")
	return strings.TrimSpace(key), strings.EqualFold(scheme, "Bearer")
}
