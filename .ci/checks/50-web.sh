# The TypeScript client is generated, checked and run; the dashboard is checked against the same types, and tried in Chromium.
. .ci/lib.sh
need_conda npm nodejs
need_apt chromium chromium
need_apt jq jq
start_server

(cd web/browsertest && go test -count 1 .) &
browser=$!
trap 'stop_servers; wait' EXIT

npm ci --no-audit --no-fund --loglevel error
npm run --silent generate
npm run --silent check
npm test --silent
wait "$browser"
