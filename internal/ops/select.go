package ops

import "strings"

// Select returns the set of operators that a user's list names. Letter case and
// underscores do not count, and a name without "onnx." also stands for ONNX's
// operator of that name: log_softmax is log_softmax and onnx.LogSoftmax.
func Select(names []string) (map[string]bool, error) {
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "")) }
	selected := map[string]bool{}
	for _, name := range names {
		wanted, found := plain(name), false
		for _, op := range All() {
			if known := plain(op.Name); known == wanted || known == "onnx."+wanted {
				selected[op.Name], found = true, true
			}
		}
		if !found {
			_, err := Find(name)
			return nil, err
		}
	}
	return selected, nil
}
