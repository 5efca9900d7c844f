# Arno's flows on a process work pool, in place of `arno serve`. From this folder:
#   prefect work-pool create arno --type process
#   prefect deploy --all
#   prefect automation create --from-file automations.yaml
# The worker needs Arno installed, and ARNO_SITE set. A deployment is named after its project, as `--detach` expects.
name: arno

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: arno
    job_variables:
      env:
        ARNO_PROJECT: default

deployments:
  - name: default
    entrypoint: arno.flows.research_flow.research
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.index_flow.index
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.sweep_flow.sweep
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.tune_flow.tune
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.annotate_flow.annotate
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.service_flow.service
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.assistant_flow.assistant
    work_pool: *pool
  - name: default
    entrypoint: arno.flows.rerun_flow.rerun
    work_pool: *pool
  - name: default-theses
    entrypoint: arno.flows.index_flow.index
    work_pool: *pool
    parameters:
      source: s3://library/theses
      name: theses
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - cron: "30 2 * * *"
        timezone: Europe/Rome
        active: false  # until the source is yours
