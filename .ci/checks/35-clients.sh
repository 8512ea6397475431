# Triton's and KServe's gRPC clients, and grpcurl.
. .ci/lib.sh

need_conda grpcurl grpcurl
need_apt openssl openssl
clients=$TOOLS/clients-$(cksum <<<"$PYTHON" | cut -d' ' -f1)
if [ ! -e "$clients/complete" ]; then
	"$PYTHON" -m venv --clear --system-site-packages "$clients"
	"$clients/bin/pip" install --quiet --no-compile grpcio kserve==0.21.0
	touch "$clients/complete"
fi
"$clients/bin/python" -c 'import tritonclient.grpc' # or the tests would skip
"$clients/bin/python" -m pytest -q e2e/test_grpc.py e2e/test_streams.py e2e/test_replicas.py -k grpc
