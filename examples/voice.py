"""Finds speech in a WAV file: python examples/voice.py silero_vad.onnx speech.wav

The chunks go over one socket, and the model's state stays on the server. The model is from github.com/snakers4/silero-vad.
"""

import sys
import wave

import numpy as np
from numpy.typing import NDArray

import tensord

# The model takes 32 ms at a time, after the last 4 ms of the chunk before.
RATE, CHUNK, CONTEXT = 16000, 512, 64


def read_wav(path: str) -> NDArray[np.float32]:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} is not 16-bit PCM")
        mono = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        times = np.arange(0, len(mono), file.getframerate() / RATE)
    return np.interp(times, np.arange(len(mono)), mono).astype(np.float32)


def probabilities(model: tensord.Model, audio: NDArray[np.float32]) -> list[float]:
    """Returns the probability of speech in each chunk. The stream is the sequence, so its steps run in order."""
    padded = np.pad(audio, (CONTEXT, 0))
    chunks = (padded[None, n * CHUNK : (n + 1) * CHUNK + CONTEXT] for n in range(len(audio) // CHUNK))
    with model.server.stream() as stream:
        answers = [stream.infer(model, {"input": chunk, "sr": np.int64(RATE)}) for chunk in chunks]
    return [answer.result()["output"].item() for answer in answers]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = tensord.connect().put_model("silero_vad", sys.argv[1], state="state:stateN")
    began = None
    for n, probability in enumerate([*probabilities(model, read_wav(sys.argv[2])), 0]):
        if began is None and probability > 0.5:
            began = n
        elif began is not None and probability < 0.35:
            print(f"speech from {began * CHUNK / RATE:.2f} s to {n * CHUNK / RATE:.2f} s")
            began = None


if __name__ == "__main__":
    main()
