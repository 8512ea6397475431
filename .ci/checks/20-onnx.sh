# ONNX's conformance cases and whole models give the right answers, through Triton's client.
. .ci/lib.sh
start_server --device cpu

# cases LEAST ARG... fails on a wrong answer, a crash, or fewer passes than LEAST.
cases() { "$PYTHON" e2e/cases/onnx_cases.py --url "$TENSORD_HOSTPORT" --min-passed "$@"; }

# The newest ONNX makes its node cases in code, and has dropped the suites that the installed one still has.
export TENSORD_ONNX_CASES=$TOOLS/onnx-cases
rm -rf "$TENSORD_ONNX_CASES"
newest=$(pip_folder --no-deps onnx==1.24.0)
PYTHONPATH=$newest "$PYTHON" e2e/cases/conformance.py "$TENSORD_ONNX_CASES/node"
ln -s "$("$PYTHON" -c 'import onnx; print(onnx.__path__[0])')"/backend/test/data/{pytorch-converted,pytorch-operator,simple} "$TENSORD_ONNX_CASES"
go test -count 1 -run 'TestConformance/cpu' ./internal/onnx

# Every case in scope passes, but for ImageDecoder's and these. TestConformance has shown why those with an answer differ.
disputed='dft_inverse(_opset19)?|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True'
disputed+='|logsoftmax_small_log_probability_.*_expanded(_ver18)?|(flexattention|pack|unpack|dequantizepacked)(?!.*_expanded).*'
runtime=$(pip_folder --no-deps onnxruntime==1.32.0)
PYTHONPATH=$newest:$runtime "$PYTHON" e2e/cases/disputed.py "$TENSORD_ONNX_CASES/node" "test_($disputed)"
cases 1956 "$TENSORD_ONNX_CASES/node" --match "^(?!test_($disputed)\$)"
cases 82 pytorch-converted
cases 35 pytorch-operator
cases 21 simple

generated=$TOOLS/operator-cases
rm -rf "$generated"
PYTHONPATH=$runtime "$PYTHON" e2e/cases/operators.py "$generated"
"$PYTHON" e2e/cases/quantized_weights.py "$generated"
cases "$(find "$generated" -name model.onnx | wc -l)" "$generated" --rtol 1e-3 --atol 1e-4

trainers=$(pip_folder --no-deps scikit-learn==1.8.0 skl2onnx==1.20.0 onnxmltools==1.16.0 xgboost-cpu==3.4.1 lightgbm==4.7.0 \
	pandas==3.1.2 scipy joblib cloudpickle threadpoolctl narwhals python-dateutil six)
rm -rf "$generated"
OMP_NUM_THREADS=1 PYTHONPATH=$trainers "$PYTHON" e2e/cases/pipelines.py "$generated"
cases 45 "$generated" # each has its tolerance in a data.json

if [ -n "${TENSORD_SHARED:-}" ]; then
	cases 10 "$TENSORD_SHARED/models" --rtol 1e-3 --atol 1e-4
	cases 5 "$TENSORD_SHARED/real-models" # each has its tolerance in a data.json
else
	echo "skipped the whole models: TENSORD_SHARED is not set"
fi
