package handlers

import (
	"net/http"

	"github.com/tensord/tensord/internal/service"
)

func (s *Server) deviceRoutes() []route {
	return []route{
		{"GET", "/v1/devices", service.RoleRead, "", listDevices},
		{"POST", "/v1/devices/{id}/clear", service.RoleAdmin, "", clearDevice},
	}
}

func listDevices(c *call) error {
	devices, err := c.ListDevices()
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, map[string]any{"devices": devices})
}

func clearDevice(c *call) error {
	device, err := c.ClearDevice(c.param("id"))
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, device)
}

func getRuntime(c *call) error {
	info, err := c.Runtime()
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, info)
}
