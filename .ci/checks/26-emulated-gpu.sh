# Decoders and searches on stored tensors, through a server whose GPU is the fake driver's.
. .ci/lib.sh
TENSORD_CUDA_PATH=$(go run ./cuda/internal/fakecuda/build) TENSORD_REQUIRE_GPU=1 "$PYTHON" -m pytest -q e2e/test_onnx_state.py -k cuda
