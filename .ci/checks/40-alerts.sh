# The Prometheus rules fire when they should, and the server's metrics are well formed.
. .ci/lib.sh
need_apt promtool prometheus
promtool check config deploy/prometheus.yml # and the rules that it names
promtool test rules deploy/alerts_test.yml
start_server
curl -fsS "$TENSORD_URL/metrics" | promtool check metrics
