# The TypeScript client is generated, checked and run; the dashboard is checked against the same types, and tried in Chromium.
. .ci/lib.sh
need_conda npm nodejs
need_apt chromium chromium

npm ci --no-audit --no-fund --loglevel error
npm run --silent generate
npm run --silent check
start_server
npm test --silent

go -C web/browsertest vet .
go -C web/browsertest test -count 1 .
