"""Assistants in the portal: the students' chat, the teacher's page, and each assistant as a model at `/v1`."""
