package handlers

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
)

// decodeOptionalObject calls field for each field of the body, which may also be empty.
func (c *call) decodeOptionalObject(field func(s *jsonscan.Scanner, name string) error) error {
	body, err := c.content()
	if err != nil {
		return err
	}
	text, err := body.readText(body)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return err
	}
	return c.scanJSON(text, func(s *jsonscan.Scanner) error {
		return s.Object(func(name string) error {
			if s.Null() {
				return nil
			}
			return field(s, name)
		})
	})
}

// decodeParameters calls parameter for each entry of the body's "parameters".
func (c *call) decodeParameters(parameter func(s *jsonscan.Scanner, key string) error) error {
	return c.decodeOptionalObject(func(s *jsonscan.Scanner, field string) error {
		if field != "parameters" {
			return s.Skip()
		}
		return s.Object(func(key string) error { return parameter(s, key) })
	})
}

type indexEntry struct {
	Name    string       `json:"name"`
	Version string       `json:"version,omitempty"`
	State   models.State `json:"state,omitempty"`
	Reason  string       `json:"reason,omitempty"`
}

func (s *Server) repositoryIndex(c *call) error {
	onlyReady := false
	err := c.decodeOptionalObject(func(s *jsonscan.Scanner, field string) (err error) {
		if field != "ready" {
			return s.Skip()
		}
		onlyReady, err = s.Bool()
		return err
	})
	if err != nil {
		return err
	}
	index := []indexEntry{}
	for _, model := range s.Models.List() {
		switch {
		case onlyReady:
		case len(model.Versions)+len(model.Retired) == 0:
			index = append(index, indexEntry{model.Name, "", model.State, model.Reason})
		default:
			retired := indexEntry{model.Name, "", model.State, model.Reason}
			if model.State == models.StateReady {
				retired.State, retired.Reason = models.StateUnavailable, models.ReasonUnloaded
			}
			for _, retired.Version = range model.Retired {
				index = append(index, retired)
			}
		}
		for _, version := range model.Versions {
			index = append(index, indexEntry{model.Name, version, model.State, model.Reason})
		}
	}
	return c.json(http.StatusOK, index)
}

// maxModelFiles bounds the files of one load request.
const maxModelFiles = 10_000

func (s *Server) loadModel(c *call) error {
	name, config, files := c.param("name"), "", map[string][]byte{}
	if err := s.Models.CheckChange(name); err != nil {
		return err
	}
	err := c.decodeParameters(func(s *jsonscan.Scanner, key string) (err error) {
		switch path, isFile := strings.CutPrefix(key, "file:"); {
		case isFile && len(files) == maxModelFiles:
			err = fmt.Errorf("there are more than %d files", maxModelFiles)
		case isFile:
			files[path], err = c.decodeFile(s)
		case key == "config":
			config, err = s.Text()
		default:
			err = errors.New(`a load takes only the parameters "config" and "file:PATH"`)
		}
		return err
	})
	if err != nil {
		return err
	}
	c.releaseAll() // the repository counts the files from here on
	if err := s.Models.Load(c.context(), name, config, files); err != nil {
		return err
	}
	return c.sendEmpty()
}

func (c *call) decodeFile(s *jsonscan.Scanner) ([]byte, error) {
	text, err := s.Bytes()
	if err != nil {
		return nil, err
	}
	if err := c.reserve(base64.StdEncoding.DecodedLen(len(text))); err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendDecode(nil, text)
}

func (s *Server) unloadModel(c *call) error {
	dependents := false
	err := c.decodeParameters(func(s *jsonscan.Scanner, key string) (err error) {
		if key != "unload_dependents" {
			return s.Skip()
		}
		dependents, err = s.Bool()
		return err
	})
	if err == nil {
		err = s.Models.Unload(c.context(), c.param("name"), dependents)
	}
	if err != nil {
		return err
	}
	return c.sendEmpty()
}

// sendEmpty answers 200, since Triton's clients take a 204 for a failure.
func (c *call) sendEmpty() error { return c.send(http.StatusOK, typeJSON, nil) }
