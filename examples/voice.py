"""Finds speech in a WAV file: python examples/voice.py silero_vad.onnx speech.wav

The chunks go over one socket, and the model's state stays on the server. It needs NumPy, the
websockets package of version 15 or later, and the model from github.com/snakers4/silero-vad.
"""

import json
import os
import struct
import sys
import threading
import urllib.request
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from websockets.sync.client import connect

SERVER = os.environ.get("TENSORD_URL", "http://127.0.0.1:8000")
HEADERS = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("TENSORD_API_KEY")) else {}
# The model takes 32 ms at a time, after the last 4 ms of the chunk before.
RATE, CHUNK, CONTEXT = 16000, 512, 64


def read_wav(path: str) -> NDArray[np.float32]:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} is not 16-bit PCM")
        mono = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        times = np.arange(0, len(mono), file.getframerate() / RATE)
    return np.interp(times, np.arange(len(mono)), mono).astype(np.float32)


def message(number: int, samples: NDArray[np.float32]) -> bytes:
    audio = {"name": "input", "datatype": "FP32", "shape": [1, len(samples)], "parameters": {"binary_data_size": samples.nbytes}}
    rate = {"name": "sr", "datatype": "INT64", "shape": [], "data": [RATE]}
    header = json.dumps({"id": number, "type": "infer", "model": "silero_vad", "inputs": [audio, rate]}).encode()
    return struct.pack("<I", len(header)) + header + samples.tobytes()


def probabilities(audio: NDArray[np.float32]) -> Iterator[float]:
    """Yields the probability of speech in each chunk. The socket is the sequence, so its steps run in order."""
    count, padded = len(audio) // CHUNK, np.pad(audio, (CONTEXT, 0))
    with connect(SERVER.replace("http", "ws", 1) + "/v1/stream", additional_headers=HEADERS, proxy=None) as socket:

        def send() -> None:
            for n in range(count):
                socket.send(message(n, padded[n * CHUNK :][: CONTEXT + CHUNK]))

        threading.Thread(target=send, daemon=True).start()
        for _ in range(count):
            answer = json.loads(socket.recv())
            if "error" in answer:
                sys.exit(answer["error"])
            yield answer["outputs"][0]["data"][0]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    upload = urllib.request.Request(f"{SERVER}/v1/models/silero_vad?state=state:stateN", Path(sys.argv[1]).read_bytes(), HEADERS, method="PUT")
    urllib.request.urlopen(upload).close()
    began = None
    for n, probability in enumerate([*probabilities(read_wav(sys.argv[2])), 0]):
        if began is None and probability > 0.5:
            began = n
        elif began is not None and probability < 0.35:
            print(f"speech from {began * CHUNK / RATE:.2f} s to {n * CHUNK / RATE:.2f} s")
            began = None


if __name__ == "__main__":
    main()
