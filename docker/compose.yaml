# One Kafka broker for trying Playhead:
#   docker compose -f docker/compose.yaml up -d --wait kafka
#   playhead demo --log kafka://localhost:9092/demo
# Or all of it, with the leader on http://127.0.0.1:9080 and the standby on 9081:
#   docker compose -f docker/compose.yaml up -d --build
name: playhead

x-playhead: &playhead
  build: {context: .., dockerfile: docker/Dockerfile}
  environment:
    PLAYHEAD_LOG: kafka://kafka:19092/compose
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-scheduler: &scheduler
  <<: *playhead
  command: [run, --listen, "0.0.0.0:9080", --no-auth] # like Kafka, it is published on loopback only
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9080/readyz')"]
    interval: 3s
    timeout: 20s
    retries: 30

services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      - "127.0.0.1:9092:9092" # it has no authentication
    environment:
      KAFKA_NODE_ID: 0
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false" # such a topic would drop records after a week
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "127.0.0.1:9092", "--list"]
      interval: 3s
      timeout: 20s
      retries: 30

  leader: # until it stops: the two differ only in which starts first
    <<: *scheduler
    ports: ["127.0.0.1:9080:9080"]
    depends_on:
      kafka: {condition: service_healthy}

  standby:
    <<: *scheduler
    ports: ["127.0.0.1:9081:9080"]
    depends_on:
      leader: {condition: service_healthy}

  producer:
    <<: *playhead
    command: [emit, /producer.jsonl, --producer, compose] # under a name, so a second `up` adds nothing
    volumes: ["./producer.jsonl:/producer.jsonl:ro"]
    depends_on:
      leader: {condition: service_healthy}

volumes:
  kafka:
