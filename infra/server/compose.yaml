# The PostgreSQL that holds Arno's catalog, and the database of each project's Prefect. See docs/guides/install.md.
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
    ports:
      - ${CATALOG_ADDRESS:-127.0.0.1}:5432:5432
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

volumes:
  data:
