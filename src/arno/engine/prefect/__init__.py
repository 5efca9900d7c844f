"""All that touches Prefect: its flow, a run's page, deployments, and the private server."""
