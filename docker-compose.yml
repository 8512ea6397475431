# docker compose up                             on the GPUs
# docker compose up cpu                         without one
# COMPOSE_PROFILES=observe docker compose up    also Prometheus, and traces in Jaeger
name: tensord

x-server: &server
  command: [serve, --models, /models, --data, /data, --grpc-addr, "0.0.0.0:8001", --metrics-addr, "0.0.0.0:8002"]
  environment:
    # A key, once it is set, wins over TENSORD_NO_AUTH.
    TENSORD_API_KEY: ${TENSORD_API_KEY:-}
    TENSORD_NO_AUTH: "1"
    # Keeps out web pages whose own name was made to resolve to 127.0.0.1.
    TENSORD_ALLOW_HOST: tensord,cpu
  env_file: # where traces go
    - { path: deploy/profiles/any.env, required: false }
    - { path: "deploy/profiles/${COMPOSE_PROFILES:-any}.env", required: false }
  ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
  volumes:
    - ./models:/models:ro
    - data:/data
    - kernels:/cache
    - /tmp # loaded models are mapped from here, so not a tmpfs
  restart: unless-stopped
  stop_grace_period: 75s # above --shutdown-timeout
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  tensord:
    <<: *server
    image: tensord:latest
    build: { context: ., target: gpu }
    runtime: nvidia
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, compute, utility] }

  cpu:
    <<: *server
    profiles: [cpu]
    image: tensord:cpu
    build: { context: ., target: cpu }
    networks:
      default:
        aliases: [tensord]

  prometheus:
    profiles: [observe]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

  jaeger:
    profiles: [observe]
    image: jaegertracing/jaeger:2.11.0
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

volumes:
  data:
  kernels:
  metrics:
