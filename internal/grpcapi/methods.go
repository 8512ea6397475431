package grpcapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/service"
)

var methods = map[string]method{
	"ServerLive":            {handle: serverLive},
	"ServerReady":           {handle: serverReady},
	"ServerMetadata":        {route: service.Route{Role: service.RoleRead}, handle: serverMetadata},
	"ModelReady":            {route: aboutModel(service.RoleRead), handle: onModel(modelReady)},
	"ModelMetadata":         {route: aboutModel(service.RoleRead), handle: onModel(modelMetadata)},
	"ModelConfig":           {route: aboutModel(service.RoleRead), handle: onModel(modelConfig)},
	"ModelStatistics":       {route: aboutModel(service.RoleRead), handle: onModel(modelStatistics)},
	"ModelInfer":            {route: aboutModel(service.RoleUse), handle: modelInfer},
	"ModelStreamInfer":      {route: service.Route{Role: service.RoleUse}, handle: modelStreamInfer},
	"RepositoryIndex":       {route: service.Route{Role: service.RoleRead}, handle: repositoryIndex},
	"RepositoryModelLoad":   {route: aboutModel(service.RoleAdmin), handle: loadModel},
	"RepositoryModelUnload": {route: aboutModel(service.RoleAdmin), handle: unloadModel},
}

func aboutModel(role service.Role) service.Route { return service.Route{Role: role, Subject: "model"} }

// answerAs sends the message whose JSON form a value has. The answers over HTTP have that form.
func (c *call) answerAs(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	message := dynamicpb.NewMessage(c.method.answer)
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, message); err != nil {
		return err
	}
	encoded, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return c.answer(encoded)
}

// eachField reads a unary call's message.
func (c *call) eachField(visit func(oip.Field) error) error {
	message, err := c.receive()
	if err != nil {
		return err
	}
	return service.BadRequest(oip.EachField(message, visit))
}

func serverLive(c *call) error {
	return c.answerAs(map[string]bool{"live": c.server.service.Live() == nil})
}

func serverReady(c *call) error {
	return c.answerAs(map[string]bool{"ready": c.server.service.Ready() == nil})
}

func serverMetadata(c *call) error { return c.answerAs(c.ServerMetadata()) }

// onModel makes a method whose request has a model's name and version.
func onModel(describe func(*call) (any, error)) func(*call) error {
	return func(c *call) error {
		err := c.eachField(func(f oip.Field) (err error) {
			switch f.Number {
			case 1:
				c.Name, err = f.Text()
			case 2:
				c.Version, err = f.Text()
			}
			return err
		})
		if err != nil {
			return err
		}
		value, err := describe(c)
		if err != nil {
			return err
		}
		return c.answerAs(value)
	}
}

func modelReady(c *call) (any, error) {
	return map[string]bool{"ready": c.ModelReady(c.Name, c.Version) == nil}, nil
}

func modelMetadata(c *call) (any, error) { return c.ModelMetadata(c.Name, c.Version) }

func modelConfig(c *call) (any, error) {
	text, err := c.ModelConfig(c.Name, c.Version)
	return map[string]json.RawMessage{"config": text}, err
}

func modelStatistics(c *call) (any, error) { return c.Stats(c.Name, c.Version) }

func repositoryIndex(c *call) error {
	onlyReady := false
	err := c.eachField(func(f oip.Field) error {
		if f.Number == 2 {
			onlyReady = f.Value != 0
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.answerAs(map[string]any{"models": c.Index(onlyReady)})
}

// readChange reads a load or an unload.
func (c *call) readChange(parameter func(key string, value oip.Field) error) error {
	return c.eachField(func(f oip.Field) (err error) {
		switch f.Number {
		case 2:
			c.Name, err = f.Text()
		case 3:
			key, value, err := f.Parameter()
			if err == nil {
				err = parameter(key, value)
			}
			if err != nil {
				return fmt.Errorf("parameter %.100q: %w", key, err)
			}
		}
		return err
	})
}

func loadModel(c *call) error {
	var parameters service.LoadParameters
	err := c.readChange(func(key string, value oip.Field) error {
		return parameters.Set(key, value.Text, func() ([]byte, error) {
			if value.Number != 4 {
				return nil, errors.New("a file is a bytes_param")
			}
			if err := c.Reserve(len(value.Bytes)); err != nil {
				return nil, err
			}
			return bytes.Clone(value.Bytes), nil // aligned, and without the rest of the message
		})
	})
	if err == nil {
		err = c.Load(c.Name, parameters)
	}
	if err != nil {
		return err
	}
	return c.answer()
}

func unloadModel(c *call) error {
	dependents := false
	err := c.readChange(func(key string, value oip.Field) error {
		if key == "unload_dependents" {
			dependents = value.Value != 0
		}
		return nil
	})
	if err == nil {
		err = c.Unload(c.Name, dependents)
	}
	if err != nil {
		return err
	}
	return c.answer()
}
