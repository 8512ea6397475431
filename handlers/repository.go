package handlers

import (
	"bytes"
	"encoding/base64"
	"net/http"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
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

func repositoryIndex(c *call) error {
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
	return c.json(http.StatusOK, c.Index(onlyReady))
}

func loadModel(c *call) error {
	if err := c.CheckChange(c.Name); err != nil {
		return err
	}
	var parameters service.LoadParameters
	err := c.decodeParameters(func(s *jsonscan.Scanner, key string) error {
		return parameters.Set(key, s.Text, func() ([]byte, error) { return c.decodeFile(s) })
	})
	if err == nil {
		err = c.Load(c.Name, parameters)
	}
	if err != nil {
		return err
	}
	return c.sendEmpty()
}

func (c *call) decodeFile(s *jsonscan.Scanner) ([]byte, error) {
	text, err := s.Bytes()
	if err != nil {
		return nil, err
	}
	if err := c.Reserve(base64.StdEncoding.DecodedLen(len(text))); err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendDecode(nil, text)
}

func unloadModel(c *call) error {
	dependents := false
	err := c.decodeParameters(func(s *jsonscan.Scanner, key string) (err error) {
		if key != "unload_dependents" {
			return s.Skip()
		}
		dependents, err = s.Bool()
		return err
	})
	if err == nil {
		err = c.Unload(c.Name, dependents)
	}
	if err != nil {
		return err
	}
	return c.sendEmpty()
}

// sendEmpty answers 200, since Triton's clients take a 204 for a failure.
func (c *call) sendEmpty() error { return c.send(http.StatusOK, typeJSON, nil) }
