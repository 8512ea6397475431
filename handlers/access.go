package handlers

import (
	"encoding/base64"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

// Access says which web pages may call the server.
type Access struct {
	// Origins are the web origins besides the server's own that may call it; "*" is any.
	Origins []string
	// CheckHost takes only a Host that is localhost, an IP address or in Hosts. It
	// stops a page whose own name was made to resolve to this machine.
	CheckHost bool
	Hosts     []string
}

// A browser cannot set headers on a WebSocket, so it offers the subprotocols "bearer"
// and its key. A key that is no valid subprotocol goes as encodedKey and its base64url.
const (
	keySubprotocol = "bearer"
	encodedKey     = "base64url."
)

func offeredKeys(r *http.Request) []string {
	if key, found := service.BearerKey(r.Header.Get("Authorization")); found {
		return []string{key}
	}
	var keys []string
	for _, key := range subprotocols(r) {
		if encoded, found := strings.CutPrefix(key, encodedKey); found {
			decoded, _ := base64.RawURLEncoding.DecodeString(encoded)
			key = string(decoded)
		}
		keys = append(keys, key)
	}
	return keys
}

func subprotocols(r *http.Request) []string {
	const most = 4 // each is tried as a key
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return nil
	}
	offered := strings.Fields(strings.ReplaceAll(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), " "), ",", " "))
	return offered[:min(len(offered), most)]
}

// upgradeHeader returns the header for a WebSocket's handshake: a browser insists that one of its subprotocols is chosen.
func (c *call) upgradeHeader() http.Header {
	offered := subprotocols(c.r)
	if slices.Contains(offered, keySubprotocol) {
		offered = []string{keySubprotocol}
	}
	return http.Header{"Sec-Websocket-Protocol": offered[:min(len(offered), 1)]}
}

// checkBrowser keeps out web pages of other origins, and answers the preflight of those that are allowed.
func (a *Access) checkBrowser(c *call, need service.Role) (answered bool, err error) {
	r := c.r
	if a.CheckHost && !a.allowsHost(r.Host) {
		return false, fault.Errorf(fault.Forbidden, "the Host %.100q is not served without API keys; use localhost or an IP address, or name it with --allow-host", r.Host)
	}
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	_, originHost, _ := strings.Cut(origin, "://")
	switch {
	case site == "same-origin", origin == "" && (site == "" || site == "none"), site == "" && strings.EqualFold(originHost, r.Host):
		return false, nil
	case origin == "" && need == service.RoleNone && r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document":
		return false, nil // a link to the dashboard
	case origin == "":
		return false, fault.Errorf(fault.Forbidden, "a web page of another origin may call this server only with CORS, from an origin that --allow-origin names")
	case !a.allowsOrigin(origin):
		return false, fault.Errorf(fault.Forbidden, "a web page of another origin (%.100q) may not call this server; name it with --allow-origin", origin)
	}
	header := c.w.Header()
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "*")
	header.Add("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return false, nil
	}
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	return true, c.noContent()
}

func (a *Access) allowsOrigin(origin string) bool {
	return slices.ContainsFunc(a.Origins, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	})
}

func (a *Access) allowsHost(hostPort string) bool {
	host := service.HostName(hostPort)
	if _, err := netip.ParseAddr(host); err == nil || host == "" || strings.EqualFold(host, "localhost") {
		return true
	}
	return slices.ContainsFunc(a.Hosts, func(allowed string) bool { return allowed == "*" || strings.EqualFold(service.HostName(allowed), host) })
}
