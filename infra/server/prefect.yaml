# The Prefect server of one project. `arno site project` writes its variables, and prints the command that starts it.
services:
  prefect:
    image: ${ARNO_IMAGE:-harbor.example.org/arno/arno:0.3.0}
    restart: unless-stopped
    init: true
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_SERVER_API_AUTH_STRING:?give the file from arno site project}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: ${PREFECT_SERVER_DATABASE_HOST:?the catalog must be on PostgreSQL}
      PREFECT_SERVER_DATABASE_PORT: ${PREFECT_SERVER_DATABASE_PORT:-5432}
      PREFECT_SERVER_DATABASE_NAME: ${PREFECT_SERVER_DATABASE_NAME:?give the file from arno site project}
      PREFECT_SERVER_DATABASE_USER: ${PREFECT_SERVER_DATABASE_USER:?give the file from arno site project}
      PREFECT_SERVER_DATABASE_PASSWORD: ${PREFECT_SERVER_DATABASE_PASSWORD:?give the file from arno site project}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "100"  # by default it writes each change of state alone
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "2"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/ui  # its default is not writable in the image
      DO_NOT_TRACK: "1"
    ports:
      # Plain HTTP, for a TLS proxy on this host.
      - 127.0.0.1:${PREFECT_SERVER_API_PORT:?give the file from arno site project}:4200
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:4200/api/health"]
      interval: 10s
      start_period: 2m
