# A real Prometheus scrapes a server that has keys, and can answer a query about its requests.
. .ci/lib.sh
need_apt prometheus prometheus
TENSORD_API_KEY=scraper start_server
curl -fsS -o /dev/null -H 'Authorization: Bearer scraper' "$TENSORD_URL/v1/ops/neg" -d '{"inputs": [1]}'

folder=$(mktemp -d)
trap 'stop_servers; rm -rf "$folder"' EXIT
cat >"$folder/prometheus.yml" <<END
scrape_configs:
  - job_name: tensord
    scrape_interval: 1s
    authorization: {credentials: scraper}
    static_configs: [{targets: ["$TENSORD_HOSTPORT"]}]
END
prometheus --config.file "$folder/prometheus.yml" --storage.tsdb.path "$folder/data" --web.listen-address 127.0.0.1:0 2>"$folder/log" &
started_servers+=("$!")

query='http_server_request_duration_seconds_count{http_route="/v1/ops/{op}"} == 1 and on (job) up == 1 and on (job) tensord_plan_cache_plans == 1'
for _ in $(seq 120); do
	sleep 0.5
	address=$(grep -oE '127\.0\.0\.1:[1-9][0-9]*' "$folder/log" | head -n 1) || continue
	answer=$(curl -sS "http://$address/api/v1/query" --data-urlencode "query=$query")
	[[ $answer != *'"value"'* ]] || exit 0
done
echo "Prometheus did not find the request: ${answer:-no answer}" >&2
cat "$folder/log" >&2
exit 1
