package tasks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/transformer"
)

// Folder is what the small files of a transformers or sentence-transformers folder say.
type Folder struct {
	// ID and Revision are the Hub's, and empty for a local folder.
	ID, Revision string
	// Network is the folder that holds config.json and the weights.
	Network string
	// Config is empty where there is no config.json.
	Config *transformer.Config
	// MaxTokens is the longest text, with its special tokens.
	MaxTokens int
	// Pooling lists the ways in which hidden states become a vector. Their results are joined.
	Pooling []string
	// Normalizes says that vectors have the length 1.
	Normalizes    bool
	Prompts       map[string]string
	DefaultPrompt string

	hasModules  bool
	lowerCase   bool
	skipsPrompt bool
	dense       []dense
}

type dense struct {
	*transformer.Dense
	activation string
}

const (
	modulesFile = "modules.json"
	// usualMaxTokens serves where no file gives a length.
	usualMaxTokens = 512
	maxJSONBytes   = 64 << 20
)

// Marks are the files by which a folder shows that it is laid out as on the Hub.
var Marks = []string{transformer.ConfigFile, modulesFile, PreprocessorFile, "genai_config.json"}

// readFile returns nil for a file that is not there.
func readFile(folder, name string) ([]byte, error) {
	file, err := (&mapped.Reader{Limit: maxJSONBytes}).Read(os.OpenFile, filepath.Join(folder, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var data []byte
	if err == nil {
		data, err = jsonscan.UTF8(append([]byte{}, file.Data...), nil)
		file.Evict()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, nil
}

// readJSON leaves into as it is if the file is not there.
func readJSON(folder, name string, into any) error {
	data, err := readFile(folder, name)
	if data == nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// ReadFolder reads all but the network, the tokenizer and the preprocessor. Dense layers are read through reader.
func ReadFolder(path string, reader *mapped.Reader) (*Folder, error) {
	f := &Folder{Network: path, Config: &transformer.Config{}}
	if err := f.readModules(path, reader); err != nil {
		return nil, err
	}
	config, err := readFile(f.Network, transformer.ConfigFile)
	if config != nil {
		f.Config, err = transformer.ParseConfig(config)
	}
	if err != nil {
		return nil, err
	}
	var prompts struct {
		Prompts map[string]string `json:"prompts"`
		Default string            `json:"default_prompt_name"`
	}
	var sentences struct {
		MaxLength int  `json:"max_seq_length"`
		LowerCase bool `json:"do_lower_case"`
	}
	var tokenizer struct {
		MaxLength float64 `json:"model_max_length"` // 1e30 stands for none
	}
	err = cmp.Or(
		readJSON(path, "config_sentence_transformers.json", &prompts),
		readJSON(f.Network, "sentence_"+f.Config.ModelType+"_config.json", &sentences),
		readJSON(f.Network, "sentence_bert_config.json", &sentences),
		readJSON(f.Network, "tokenizer_config.json", &tokenizer),
	)
	f.Prompts, f.DefaultPrompt, f.lowerCase = prompts.Prompts, prompts.Default, sentences.LowerCase
	positions := f.Config.MaxTokens()
	if tokenizer.MaxLength > 1<<30 {
		tokenizer.MaxLength = 0
	}
	f.MaxTokens = cmp.Or(max(sentences.MaxLength, 0), int(max(tokenizer.MaxLength, 0)), positions, usualMaxTokens)
	f.MaxTokens = min(f.MaxTokens, cmp.Or(positions, f.MaxTokens))
	return f, err
}

func (f *Folder) readModules(path string, reader *mapped.Reader) error {
	var modules []struct{ Path, Type string }
	if err := readJSON(path, modulesFile, &modules); err != nil {
		return err
	}
	f.hasModules = len(modules) > 0
	for i, module := range modules {
		if module.Path != "" && !filepath.IsLocal(module.Path) {
			return fmt.Errorf("%s names %.200q, which is outside the model's folder", modulesFile, module.Path)
		}
		var err error
		switch kind, folder := lastPart(module.Type), filepath.Join(path, module.Path); {
		case !strings.HasPrefix(module.Type, "sentence_transformers."):
			err = errors.New("it is the model's own code, which is never run")
		case i == 0 && (kind == "Transformer" || kind == "CLIPModel"):
			f.Network = folder
		case i == 1 && kind == "Pooling":
			err = f.readPooling(folder)
		case i > 0 && kind == "Dense" && !f.Normalizes:
			err = f.readDense(folder, reader)
		case i > 0 && kind == "Normalize":
			f.Normalizes = true
		default:
			err = errors.New("only Transformer, Pooling, Dense and Normalize are built in, in that order")
		}
		if err != nil {
			return fmt.Errorf("%s: %.200q: %w", modulesFile, module.Type, err)
		}
	}
	return nil
}

// Embeds reports whether sentence-transformers' modules follow the network, which then generates nothing even if it is a decoder.
func (f *Folder) Embeds() bool { return f.hasModules }

func lastPart(dotted string) string { return dotted[strings.LastIndex(dotted, ".")+1:] }

// poolingFlags are how older folders name their modes, in the order in which the results are joined.
var poolingFlags = [][2]string{
	{"cls_token", transformer.PoolFirst}, {"max_tokens", transformer.PoolMax}, {"mean_tokens", transformer.PoolMean},
	{"mean_sqrt_len_tokens", transformer.PoolMeanSqrt}, {"weightedmean_tokens", transformer.PoolWeightedMean}, {"lasttoken", transformer.PoolLast},
}

func (f *Folder) readPooling(folder string) error {
	var config map[string]any
	if err := readJSON(folder, transformer.ConfigFile, &config); err != nil {
		return err
	}
	f.skipsPrompt = config["include_prompt"] == false
	switch modes := config["pooling_mode"].(type) {
	case string:
		f.Pooling = []string{modes}
	case []any:
		for _, mode := range modes {
			f.Pooling = append(f.Pooling, fmt.Sprint(mode))
		}
	default:
		for _, flag := range poolingFlags {
			if config["pooling_mode_"+flag[0]] == true {
				f.Pooling = append(f.Pooling, flag[1])
			}
		}
	}
	if len(f.Pooling) == 0 {
		return fmt.Errorf("its %s is missing, or names no way to pool", transformer.ConfigFile)
	}
	return nil
}

func (f *Folder) readDense(folder string, reader *mapped.Reader) error {
	config := struct {
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		Input      string `json:"module_input_name"`
		Output     string `json:"module_output_name"`
	}{Activation: "Tanh"}
	if err := readJSON(folder, transformer.ConfigFile, &config); err != nil {
		return err
	}
	if usual := []string{"", sentenceEmbedding}; config.Residual || !slices.Contains(usual, config.Input) || !slices.Contains(usual, config.Output) {
		return errors.New("use_residual, and a layer over anything but the pooled vector, are not built in")
	}
	layer, err := transformer.OpenDense(folder, reader)
	f.dense = append(f.dense, dense{layer, strings.ToLower(lastPart(config.Activation))})
	return err
}
