# `docker compose up` serves on 127.0.0.1:8000. Unless WHYTREE_ADMIN_KEY is set, the first start makes a key:
#   docker compose exec api cat whytree.key
name: whytree

x-database-url: &database-url postgresql://whytree@/whytree?host=/run/postgresql

x-whytree: &whytree
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  logging: &rotated
    driver: local # The default driver keeps every line for ever.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres:
      condition: service_healthy

services:
  api:
    <<: *whytree
    command: whytree serve --host 0.0.0.0 --trainers 0
    environment:
      WHYTREE_DATABASE_URL: *database-url
      WHYTREE_ADMIN_KEY: ${WHYTREE_ADMIN_KEY:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - key:/data
      - socket:/run/postgresql

  worker:
    <<: *whytree
    command: whytree worker
    environment:
      WHYTREE_DATABASE_URL: *database-url
    healthcheck:
      # The image's check calls the API, which a worker does not serve. `up --wait` fails on `disable: true`.
      test: test -S /run/postgresql/.s.PGSQL.5432
    volumes:
      - socket:/run/postgresql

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

volumes:
  database:
  key:
  socket:
