-- Run once, when the volume is new.
\getenv password PREFECT_DATABASE_PASSWORD
CREATE ROLE prefect LOGIN PASSWORD :'password';
CREATE DATABASE prefect OWNER prefect;

-- The catalog's administrator owns its tables, and gives each project a role with `arno site project`.
CREATE ROLE arno_admin LOGIN CREATEROLE CREATEDB;
CREATE DATABASE arno OWNER arno_admin;

REVOKE ALL ON DATABASE prefect, arno FROM PUBLIC;
