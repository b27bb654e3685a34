# Three Warren nodes. docs/docker.md lists the variables.
#
#   docker compose up -d
#   docker compose run --rm urls

x-container: &container
  image: ${NODE_IMAGE:-warren:local}
  # The image is built here, so never fetch one that happens to have its name.
  pull_policy: never
  entrypoint: [warren-compose]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-one-shot: &one-shot
  <<: *container
  network_mode: none
  healthcheck:
    disable: true

x-node: &node
  <<: *container
  command: [serve]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    secrets:
      condition: service_completed_successfully
  # A node's name, and the address that it advertises, default to its hostname.
  environment:
    WARREN_JOIN: node-1:25672,node-2:25672,node-3:25672
  healthcheck:
    test: [CMD, warren-ready]
    interval: 2s
    timeout: 5s
    retries: 5
    start_period: 60s

services:
  # Writes the cluster secret and the administrator's password, unless they exist.
  secrets:
    <<: *one-shot
    build:
      context: .
      target: ${BUILD_TARGET:-source}
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-bookworm}
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    command: [secrets]
    volumes:
      - secrets:/var/lib/warren-secrets

  node-1:
    <<: *node
    hostname: node-1
    ports:
      - 127.0.0.1:${AMQP_PORT_1:-5672}:5672
      - 127.0.0.1:${HTTP_PORT_1:-15672}:15672
    volumes:
      - node-1:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  node-2:
    <<: *node
    hostname: node-2
    ports:
      - 127.0.0.1:${AMQP_PORT_2:-5772}:5672
      - 127.0.0.1:${HTTP_PORT_2:-15772}:15672
    volumes:
      - node-2:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  node-3:
    <<: *node
    hostname: node-3
    ports:
      - 127.0.0.1:${AMQP_PORT_3:-5872}:5672
      - 127.0.0.1:${HTTP_PORT_3:-15872}:15672
    volumes:
      - node-3:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  # Prints each node's URLs. The profile keeps it out of `up`, and so the password out of the logs.
  urls:
    <<: *one-shot
    profiles: [tools]
    command:
      - urls
      - node-1:${AMQP_PORT_1:-5672}:${HTTP_PORT_1:-15672}
      - node-2:${AMQP_PORT_2:-5772}:${HTTP_PORT_2:-15772}
      - node-3:${AMQP_PORT_3:-5872}:${HTTP_PORT_3:-15872}
    volumes:
      - secrets:/var/lib/warren-secrets:ro

volumes:
  secrets:
  node-1:
  node-2:
  node-3:
