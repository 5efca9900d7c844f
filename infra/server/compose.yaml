# The shared Prefect server, and the PostgreSQL that holds its database and Arno's catalog. See docs/guides/install.md.
name: arno

services:
  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    command:
      - postgres
      - --hba_file=/etc/arno/pg_hba.conf
      - --ssl=on
      - --ssl_cert_file=/etc/arno/tls/server.crt
      - --ssl_key_file=/etc/arno/tls/server.key
      - --max_connections=300
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/guides/install.md shows}
      PREFECT_DATABASE_PASSWORD: &database-password ${PREFECT_DATABASE_PASSWORD:?set it in .env, as docs/guides/install.md shows}
    ports:
      - ${CATALOG_ADDRESS:-127.0.0.1}:${CATALOG_PORT:-5432}:5432
    shm_size: 256m
    volumes:
      - data:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
      - ./pg_hba.conf:/etc/arno/pg_hba.conf:ro
      - ./tls:/etc/arno/tls:ro
    healthcheck:
      # Over TCP, which the image keeps closed until databases.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      retries: 24

  prefect:
    image: ${ARNO_IMAGE:-harbor.example.org/arno/arno:0.1.0}
    restart: unless-stopped
    init: true
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PREFECT_SERVER_API_AUTH_STRING: arno:${PREFECT_PASSWORD:?set it in .env, as docs/guides/install.md shows}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "100"  # by default it writes each change of state alone
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "2"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/ui  # its default is not writable in the image
      DO_NOT_TRACK: "1"
    ports:
      - 127.0.0.1:${PREFECT_PORT:-4200}:4200  # plain HTTP, for a TLS proxy on this host
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:4200/api/health"]
      interval: 10s
      start_period: 2m

volumes:
  data:
