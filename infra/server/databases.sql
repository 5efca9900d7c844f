-- Run once, when the volume is new.
\getenv password PREFECT_DATABASE_PASSWORD
CREATE ROLE prefect LOGIN PASSWORD :'password';
CREATE DATABASE prefect OWNER prefect;

-- Each user logs in under their own name and acts as this role. Otherwise whoever opened the catalog first would own
-- its tables, and nobody else could write to them or migrate them.
CREATE ROLE arno_users NOLOGIN;
CREATE DATABASE arno OWNER arno_users;
ALTER DATABASE arno SET role = arno_users;

REVOKE ALL ON DATABASE prefect, arno FROM PUBLIC;
