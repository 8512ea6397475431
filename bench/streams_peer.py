"""Prints the processor time that ONNX Runtime takes for a chunk of silero_vad, one stream at a time, in its own process.

It also writes the chunks and their answers, which bench/streams sends and checks.

    python bench/streams_peer.py silero_vad.onnx chunks.bin
"""

import sys
import time

import numpy as np
import onnxruntime as ort

STREAMS, CHUNKS, SAMPLES = 16, 128, 576


def main(model: str, file: str) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    random, rate = np.random.default_rng(0), np.array(16000)
    t = np.arange(CHUNKS * SAMPLES) / 16000
    # Each row is a chunk, and then its answer.
    rows = np.zeros((STREAMS, CHUNKS, SAMPLES + 1), np.float32)
    for stream in rows:
        phase = 2 * np.pi * random.uniform(100, 200) * (t + 0.005 * np.sin(2 * np.pi * 3 * t))
        buzz = sum(np.sin(k * phase) / k * (1 + np.sin(k + 20 * t)) for k in range(1, 12))
        stream[:, :SAMPLES] = (0.1 * buzz * (np.sin(random.uniform(2, 6) * t) > 0) + 0.003 * random.standard_normal(len(t))).reshape(CHUNKS, -1)

    times = []
    for stream in rows:
        state, start = np.zeros((2, 1, 128), np.float32), time.process_time()
        for row in stream:
            answer, state = session.run(None, {"input": row[None, :SAMPLES], "state": state, "sr": rate})
            row[SAMPLES] = answer[0, 0]
        times.append((time.process_time() - start) / CHUNKS)
    rows.tofile(file)
    print(f"{np.median(times) * 1e6:.1f}us")


if __name__ == "__main__":
    main(*sys.argv[1:])
