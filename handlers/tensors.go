package handlers

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const (
	defaultPage = 1000
	largestPage = 10000
)

func (s *Server) tensorRoutes() []route {
	return []route{
		{"GET", "/v1/tensors", service.RoleRead, "prefix limit after", s.listTensors},
		{"PUT", "/v1/tensors/{name}", service.RoleUse, "format dtype shape key delimiter decimal header skip columns device strict ttl persist", s.putTensor},
		{"GET", "/v1/tensors/{name}", service.RoleRead, "", s.getTensor},
		{"DELETE", "/v1/tensors/{name}", service.RoleUse, "", s.deleteTensor},
		{"GET", "/v1/tensors/{name}/data", service.RoleUse, "format rows encoding", s.downloadTensor},
		{"GET", "/v1/sessions", service.RoleAdmin, "", s.listSessions},
		{"DELETE", "/v1/sessions/{id}", service.RoleUse, "", s.endSession},
	}
}

func (s *Server) listTensors(c *call) error {
	page := store.Page{Limit: defaultPage}
	if err := firstError(
		queryValue(c, "prefix", &page.Prefix, parseText),
		queryValue(c, "after", &page.After, parseText),
		queryValue(c, "limit", &page.Limit, parseCount),
	); err != nil {
		return err
	}
	page.Limit = min(page.Limit, largestPage)
	if page.Limit == 0 {
		return fault.Errorf(fault.Invalid, `query parameter "limit" must be 1 or more`)
	}
	infos, next, err := c.ListTensors(page)
	if err != nil {
		return err
	}
	text := appendInfos([]byte(`{"tensors":`), infos)
	if next != "" {
		text = jsonscan.AppendString(append(text, `,"next":`...), next)
	}
	return c.send(http.StatusOK, typeJSON, append(text, "}\n"...))
}

func (s *Server) getTensor(c *call) error {
	info, err := c.TensorInfo(c.Name)
	if err != nil {
		return err
	}
	return c.sendInfo(http.StatusOK, &info)
}

func (c *call) sendInfo(status int, info *store.Info) error {
	c.setETag(info.Version)
	return c.send(status, typeJSON, c.closeObject(appendInfoFields([]byte("{"), info)))
}

func (s *Server) deleteTensor(c *call) error {
	if err := c.DeleteTensor(c.Name, c.condition()); err != nil {
		return err
	}
	return c.noContent()
}

func (s *Server) downloadTensor(c *call) error {
	var rows *engine.Rows
	name := c.Name
	form, formErr := c.tensorForm()
	if err := firstError(formErr, queryValue(c, "rows", &rows, parseRows)); err != nil {
		return err
	}
	download, err := c.OpenTensor(name, rows)
	if err != nil {
		return err
	}
	defer download.Close()

	condition, version := c.condition(), download.Info.Version
	if len(condition.Match) > 0 && !slices.Contains(condition.Match, version) {
		return fault.Errorf(fault.PreconditionFailed, "tensor %q is at version %d, which If-Match rules out", name, version)
	}
	c.setETag(version)
	c.w.Header().Add("Vary", "Accept, X-Session")
	if condition.Absent || slices.Contains(condition.NoneMatch, version) {
		return c.empty(http.StatusNotModified)
	}
	c.Report.DeviceToHost = download.DeviceToHost
	c.w.Header().Set("X-Transfer-Bytes", service.TransferText(0, download.DeviceToHost))
	if form.format != tensor.JSON {
		return c.sendFile(form.format, tensor.Named{Name: name, Stream: download.Stream})
	}
	if err := c.CheckJSONValues(download.Shape.Elements()); err != nil {
		return err
	}
	c.describeTensor(download.Stream)
	answer := c.textAnswer(typeJSON)
	answer.text = append(answer.text, '{')
	if err := answer.appendTensor(download.Stream, form); err != nil {
		return err
	}
	answer.text = append(answer.text, '\n')
	return answer.finish()
}

func parseRows(text string) (*engine.Rows, error) {
	var rows engine.Rows
	start, stop, valid := strings.Cut(text, ":")
	bound := func(text string) *int {
		if text == "" {
			return nil
		}
		value, err := strconv.Atoi(text)
		valid = valid && err == nil
		return &value
	}
	rows.Start, rows.Stop = bound(start), bound(stop)
	if !valid {
		return nil, errors.New("expected a slice such as 10:, -5: or 0:10")
	}
	return &rows, nil
}

func (c *call) setETag(version int64) {
	c.w.Header().Set("ETag", `"`+strconv.FormatInt(version, 10)+`"`)
}

// condition reads If-Match and If-None-Match.
func (c *call) condition() (condition store.Condition) {
	var anyVersion bool
	condition.Match, anyVersion = parseETags(c.r.Header["If-Match"])
	condition.Exists = anyVersion || condition.Match != nil
	if anyVersion {
		condition.Match = nil
	}
	condition.NoneMatch, condition.Absent = parseETags(c.r.Header["If-None-Match"])
	return condition
}

// refuseIgnoredCondition keeps a write from passing for guarded on a route that has no ETag to compare.
func (c *call) refuseIgnoredCondition(rt *route) error {
	if rt.method == http.MethodGet || rt.method == http.MethodHead || !c.IsWork() || rt.pattern == "/v1/tensors/{name}" {
		return nil
	}
	for _, header := range [...]string{"If-Match", "If-None-Match"} {
		if len(c.r.Header[header]) > 0 {
			return fault.Errorf(fault.Invalid, `%s guards only PUT and DELETE of /v1/tensors/{name}; a run takes "if_version" in its body`, header)
		}
	}
	return nil
}

// parseETags takes versions with or without quotes, and weak ones, which a
// compressing proxy makes of ours. Any other tag is a version that no tensor has.
func parseETags(headers []string) (versions []int64, star bool) {
	for _, header := range headers {
		for tag := range strings.SplitSeq(header, ",") {
			tag = strings.TrimSpace(tag)
			version, err := strconv.ParseInt(strings.Trim(strings.TrimPrefix(tag, "W/"), `"`), 10, 64)
			if err != nil {
				version = -1
			}
			versions, star = append(versions, version), star || tag == "*"
		}
	}
	return versions, star
}

func (s *Server) listSessions(c *call) error {
	type sessionInfo struct {
		ID        string `json:"id"`
		Bytes     int    `json:"bytes"`
		ExpiresAt string `json:"expires_at"`
	}
	infos := []sessionInfo{}
	for _, session := range c.ListSessions() {
		infos = append(infos, sessionInfo{session.ID, session.Bytes, session.ExpiresAt.UTC().Format(timeLayout)})
	}
	return c.json(http.StatusOK, map[string][]sessionInfo{"sessions": infos})
}

func (s *Server) endSession(c *call) error {
	if err := c.EndSession(c.param("id")); err != nil {
		return err
	}
	return c.noContent()
}
