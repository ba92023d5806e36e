# A starting point, with one node of each store. Its Stockroom config is tested, and the containers are not.
# Each compose command needs both variables. Run these from this folder:
#   export GATEWAY_TOKEN='...' LEDGER_PASSWORD='...'
#   docker compose up --build --detach
#   docker compose exec stockroom stockroom
services:
  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: [redis:/data]
  ledger:
    image: postgres:15
    environment:
      POSTGRES_DB: sale
      POSTGRES_PASSWORD: ${LEDGER_PASSWORD:?}
    volumes: [ledger:/var/lib/postgresql/data]
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
  stockroom:
    build:
      context: ..
      dockerfile_inline: |
        FROM rust:1-bookworm
        COPY . /src
        RUN cargo install --locked --path /src
    # It restarts until the stores are up.
    restart: unless-stopped
    command: [sh, -c, stockroom init && exec stockroom serve]
    environment:
      STOCKROOM_CONFIG: /stockroom.toml
      GATEWAY_TOKEN: ${GATEWAY_TOKEN:?}
      LEDGER_PASSWORD: ${LEDGER_PASSWORD:?}
    configs: [{ source: stockroom, target: /stockroom.toml }]
    ports: ["127.0.0.1:8080:8080"]
    depends_on: [redis, ledger, kafka]

configs:
  stockroom:
    content: |
      redis.url = "redis://redis"
      ledger = { url = "postgres://postgres@ledger/sale", password = { env = "LEDGER_PASSWORD" } }
      kafka.brokers = "kafka:9092"
      gateway = { listen = "0.0.0.0:8080", token = { env = "GATEWAY_TOKEN" } }

volumes:
  redis:
  ledger:
