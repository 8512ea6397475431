package browsertest

import (
	"testing"

	"github.com/chromedp/chromedp"
)

func TestAPageWorksOverASocket(t *testing.T) {
	s := startServer(t, "--api-keys", writeFile(t, "keys", "admin secret\n"))
	s.key = "secret"
	s.do("PUT /v1/models/flip?state=x:y", onnxModel("Neg", "x"))
	p := openPage(t, s, "status of 401")
	p.visit("api")
	run(p, chromedp.Evaluate[bool](`{
		const socket = new WebSocket("ws://" + location.host + "/v1/stream?session=page", ["bearer", "secret"]);
		const shown = document.body.appendChild(document.createElement("output"));
		shown.id = "answers";
		socket.binaryType = "arraybuffer";
		socket.onopen = () => {
			const x = {dtype: "float32", shape: [2], binary_data_size: 8};
			const header = new TextEncoder().encode(JSON.stringify({id: 1, type: "run", steps: [{op: "neg", inputs: [x]}]}));
			socket.send(new Blob([Uint32Array.of(header.length), header, Float32Array.of(1, 2)]));
			socket.send(JSON.stringify({id: 2, type: "infer", model: "flip"}));
		};
		socket.onmessage = ({data}) => {
			if (typeof data === "string") shown.append(JSON.parse(data).model_name + " answered; ");
			else shown.append("raw " + new Float32Array(data.slice(4 + new DataView(data).getUint32(0, true))) + "; ");
		};
		true
	}`))
	p.see("#answers", "raw -1,-2", "flip answered")
}
