# ONNX's conformance cases and whole models give the right answers, through Triton's client.
. .ci/lib.sh
start_server --device cpu

# cases LEAST ARG... fails on a wrong answer, a crash, or fewer passes than LEAST.
cases() { "$PYTHON" e2e/cases/onnx_cases.py --url "$TENSORD_HOSTPORT" --min-passed "$@"; }

# docs/operators.md says why these cases' expected values are at fault, and TestConformance shows it.
faulty='test_dft_inverse(_opset19)?|test_qlinearmatmul_[23]D_int8_float(16|32)'
cases 1417 node --match "^(?!($faulty)\$)"
cases 82 pytorch-converted
cases 35 pytorch-operator
cases 15 simple

generated=$TOOLS/operator-cases
rm -rf "$generated"
"$PYTHON" e2e/cases/operators.py "$generated"
cases "$(find "$generated" -name model.onnx | wc -l)" "$generated" --rtol 1e-3 --atol 1e-4

if [ -n "${TENSORD_SHARED:-}" ]; then
	cases 10 "$TENSORD_SHARED/models" --rtol 1e-3 --atol 1e-4
	cases 5 "$TENSORD_SHARED/real-models" # each has its tolerance in a data.json
else
	echo "skipped the whole models: TENSORD_SHARED is not set"
fi

TENSORD_ONNX_CASES=$("$PYTHON" -c 'import onnx; print(onnx.__path__[0])')/backend/test/data \
	go test -run 'TestConformance/cpu' ./internal/onnx
