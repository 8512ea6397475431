//go:build !unix

package main

import "net"

func awaitBytes(*net.TCPConn) bool { return false }
