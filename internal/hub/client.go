// Package hub downloads models from the Hugging Face Hub, into the cache that its other clients use.
package hub

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// Client is a hub and a cache. It is safe for concurrent use, also beside other processes.
type Client struct {
	Endpoint string
	Token    string
	Cache    string
	// Offline forbids the network.
	Offline bool
	// Timeout is how long the hub may be silent.
	Timeout time.Duration
	// Builds says whether a config.json names an architecture that is served from safetensors.
	// Others are pulled as ONNX. If nil, all are.
	Builds func(config []byte) bool
	// Progress, if set, is called every second while files are downloaded.
	Progress func(Progress)
}

const (
	defaultEndpoint = "https://huggingface.co"
	defaultTimeout  = 10 * time.Second
)

// FromEnv returns the client that the HF_* variables describe.
func FromEnv() *Client {
	user, _ := os.UserHomeDir() // without one, the cache is under the working folder
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface"))
	saved, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // public models need none
	seconds, _ := strconv.Atoi(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"))
	return &Client{
		Endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint), "/"),
		Token:    strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved))),
		Cache:    cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")),
		Offline:  slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))),
		Timeout:  time.Duration(max(seconds, 0)) * time.Second,
	}
}

func (c *Client) timeout() time.Duration { return cmp.Or(c.Timeout, defaultTimeout) }

var (
	// Its counted repeats compile to 300 kB, which a server without such models does without.
	idPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./-]{0,199})?$`)
	})
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// IsID says whether s has the form [OWNER/]NAME[@REVISION].
func IsID(s string) bool {
	// "--" separates owner and name in the cache.
	name, _, _ := strings.Cut(s, "@")
	return idPattern().MatchString(s) && !strings.Contains(s, "..") && !strings.Contains(name, "--")
}

func parseID(s string) (id, revision string, err error) {
	if !IsID(s) {
		return "", "", fault.Errorf(fault.Invalid, "%.200q is not a model's id, which is OWNER/NAME or OWNER/NAME@REVISION", s)
	}
	id, revision, _ = strings.Cut(s, "@")
	return id, cmp.Or(revision, "main"), nil
}

// Progress counts the bytes of the files that are being downloaded.
type Progress struct {
	Repo        string
	Done, Total int64
	Elapsed     time.Duration
}

// LogProgress returns a Client.Progress that logs a line every five seconds.
func LogProgress(log *slog.Logger) func(Progress) {
	return func(p Progress) {
		if p.Elapsed/time.Second%5 == 1 {
			log.Info("downloading", "model", p.Repo, "bytes", p.Done, "of", p.Total)
		}
	}
}
