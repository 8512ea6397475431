package handlers

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tensord/tensord/internal/jsonscan"
)

// role is what a key may do. Each includes those before it.
type role int

const (
	roleNone  role = iota // of a route: it needs no key
	roleRead              // GET routes but tensor data; the repository index
	roleUse               // tensors, runs, inference
	roleAdmin             // models and devices
)

var roleNames = []string{roleNone: "none", roleRead: "read", roleUse: "use", roleAdmin: "admin"}

func (r role) String() string { return roleNames[r] }

// Keys holds API keys, as hashes. No error of its methods contains a key.
type Keys struct {
	file, adminKey string
	entries        atomic.Pointer[[]keyEntry]
}

type keyEntry struct {
	hash [sha256.Size]byte
	role role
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
		if entries, err = parseKeys(text); err != nil {
			return fmt.Errorf("%s: %w", k.file, err)
		}
	}
	if k.adminKey != "" {
		entries = append(entries, keyEntry{sha256.Sum256([]byte(k.adminKey)), roleAdmin})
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
		granted := role(slices.Index(roleNames, strings.ToLower(fields[0])))
		if granted < roleRead || len(fields) < 2 || len(fields) > 2 && !strings.HasPrefix(fields[2], "#") {
			return nil, fmt.Errorf(`line %d is not "ROLE KEY" with the role read, use or admin`, i+1)
		}
		entries = append(entries, keyEntry{sha256.Sum256([]byte(fields[1])), granted})
	}
	return entries, nil
}

// roleOf compares with every entry, so that its time says nothing about any key.
func (k *Keys) roleOf(key string) role {
	hash, found := sha256.Sum256([]byte(key)), 0
	for _, entry := range *k.entries.Load() {
		found = max(found, int(entry.role)*subtle.ConstantTimeCompare(hash[:], entry.hash[:]))
	}
	return role(found)
}
