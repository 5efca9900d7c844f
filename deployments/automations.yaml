# Prefect shows a run whose driver died as Running for ever. This marks it Crashed after three missed heartbeats,
# which frees its collection and sends its notice. Its jobs go on: `arno resume RUN` collects them.
name: "Arno: the driver died"
trigger:
  type: event
  posture: Proactive
  match:
    prefect.resource.id: prefect.flow-run.*
  for_each:
    - prefect.resource.id
  after:
    - prefect.flow-run.heartbeat
  expect:
    - prefect.flow-run.*
  threshold: 1
  within: 540
actions:
  - type: change-flow-run-state
    state: CRASHED
    message: The driver has stopped answering. Its jobs may still be running; see `arno runs` and `arno resume`.
