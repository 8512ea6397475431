package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// loadTensors fills the store at start: first from the data folder, whose tensors win, then from the tensors folder.
func (e *Engine) loadTensors(ctx context.Context) error {
	if err := e.store.Restore(ctx, e.homesFor); err != nil {
		return fmt.Errorf("restoring the tensors of %s: %w", e.config.DataDir, err)
	}
	if e.config.TensorsDir == "" {
		return nil
	}
	entries, err := os.ReadDir(e.config.TensorsDir)
	if err != nil {
		return fmt.Errorf("--tensors: %w", err)
	}
	loaded := map[string]bool{}
	for _, entry := range entries {
		ending := strings.ToLower(filepath.Ext(entry.Name()))
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") || ending != ".npy" && ending != ".safetensors" {
			continue
		}
		path := filepath.Join(e.config.TensorsDir, entry.Name())
		err := readTensors(path, ending == ".npy", func(name string, s *tensor.Stream) error {
			if loaded[name] {
				return fmt.Errorf("another file has given the name %q already", name)
			}
			loaded[name] = true
			if t, err := e.store.Get("", name); err == nil {
				t.Release()
				return nil
			}
			u := Upload{Name: name, Stream: s}
			intent := u.intent()
			intent.AtStart = true
			return e.put(ctx, u, intent, &PutResult{})
		})
		if err != nil {
			return fmt.Errorf("--tensors: %s: %w", path, err)
		}
	}
	return nil
}

// readTensors visits a file's tensor under the file's name, or each of several under FILE.KEY.
func readTensors(path string, npy bool, visit func(name string, s *tensor.Stream) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	if npy {
		s, err := tensor.Open(f, tensor.ReadOptions{Format: tensor.NPY, Size: stat.Size()})
		if err != nil {
			return err
		}
		return visit(name, s)
	}
	return tensor.ReadSafetensors(f, tensor.ReadOptions{Size: stat.Size()}, func(key string, count int, s *tensor.Stream) error {
		if count == 1 {
			return visit(name, s)
		}
		return visit(name+"."+key, s)
	})
}

// homesFor lists where a persisted tensor may go: where it was, then where an upload would go, then the CPU.
func (e *Engine) homesFor(was string) []backend.Backend {
	var devices []*device
	if d := e.devices.byID(was); d != nil && !e.devices.failure(d).given() {
		devices = append(devices, d)
	}
	if e.config.Device != cpuID {
		gpus, _ := e.devices.usable(e.config.Device) // without any, the CPU is left
		devices = append(devices, gpus...)
	}
	var homes []backend.Backend
	for _, d := range append(devices, e.devices.cpu) {
		if !slices.Contains(homes, d.Backend) {
			homes = append(homes, d.Backend)
		}
	}
	return homes
}
