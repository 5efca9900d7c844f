-- Run once, when the volume is new.
-- The catalog's administrator owns its tables, and gives each project a role and a Prefect database with `arno site project`.
CREATE ROLE arno_admin LOGIN CREATEROLE CREATEDB;
CREATE DATABASE arno OWNER arno_admin;

REVOKE ALL ON DATABASE arno FROM PUBLIC;
