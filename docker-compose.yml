# `docker compose up` serves on 127.0.0.1:8000. Unless WHYTREE_ADMIN_KEY is set, the first start makes a key:
#   docker compose exec api cat whytree.key
# To train on folders with a cluster:
#   export WHYTREE_DATA_ROOTS=/tables WHYTREE_DASK_ADDRESS=tcp://dask-scheduler:8786 TABLES=/your/folder
#   docker compose --profile dask up --scale dask-worker=4
name: whytree

x-database-url: &database-url postgresql://whytree@/whytree?host=/run/postgresql

x-tables: &tables ${TABLES:-tables}:/tables

# A variable without a value is passed on only if it is set.
x-storage: &storage
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

x-whytree: &whytree
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  logging: &rotated
    driver: local # The default driver keeps every line for ever.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  api:
    <<: *whytree
    depends_on: &database
      postgres:
        condition: service_healthy
    command: whytree serve --host 0.0.0.0 --trainers 0
    environment:
      WHYTREE_DATABASE_URL: *database-url
      WHYTREE_ADMIN_KEY: ${WHYTREE_ADMIN_KEY:-}
      WHYTREE_DATA_ROOTS: ${WHYTREE_DATA_ROOTS:-}
      <<: *storage
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - key:/data
      - socket:/run/postgresql
      - ${TABLES:-tables}:/tables:ro

  worker:
    <<: *whytree
    depends_on: *database
    command: whytree worker
    environment:
      WHYTREE_DATABASE_URL: *database-url
      WHYTREE_DATA_ROOTS: ${WHYTREE_DATA_ROOTS:-}
      WHYTREE_DASK_ADDRESS: ${WHYTREE_DASK_ADDRESS:-}
      <<: *storage
    networks: [default, cluster]
    healthcheck:
      # The image's check calls the API, which a worker does not serve. `up --wait` fails on `disable: true`.
      test: test -S /run/postgresql/.s.PGSQL.5432
    volumes:
      - socket:/run/postgresql
      - *tables

  # A cluster runs the code of whoever reaches it. So it publishes no port, and the API is not on its network.
  dask-scheduler:
    <<: *whytree
    profiles: [dask]
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    networks: [cluster]
    healthcheck:
      test: &scheduler-listens [CMD, python3, -c, "import socket; socket.create_connection(('dask-scheduler', 8786))"]

  dask-worker:
    <<: *whytree
    profiles: [dask]
    depends_on: [dask-scheduler]
    command: dask worker tcp://dask-scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *storage
    networks: [cluster]
    healthcheck:
      test: *scheduler-listens
    volumes:
      - *tables

  # It has no network. Only a container that mounts its socket can reach it, so there is no password to leak.
  postgres:
    image: postgres:17-bookworm
    # By default an error in its log may quote a row.
    command: postgres -c log_error_verbosity=terse -c log_parameter_max_length=0
    network_mode: none
    restart: unless-stopped
    stop_grace_period: 60s
    shm_size: 256mb # Parallel queries can outgrow Docker's 64 MB.
    logging: *rotated
    environment:
      POSTGRES_USER: whytree
      POSTGRES_HOST_AUTH_METHOD: trust
    healthcheck:
      # Over its own loopback, since the temporary server that makes the database also answers on the socket.
      test: pg_isready --host 127.0.0.1 --username whytree
      interval: 2s
      start_period: 120s
    volumes:
      - database:/var/lib/postgresql/data
      - socket:/run/postgresql

networks:
  cluster:

volumes:
  database:
  key:
  socket:
  tables:
