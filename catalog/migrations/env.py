from alembic import context

if __name__ != "arno.catalog.migrations.env":  # Alembic runs this file; a plain import must not
    context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()
