"""The portal's `/v1`: one API, in OpenAI's form, for the project's services and the site's inference servers.

`api.py` takes a request, `admission.py` and `quotas.py` decide whether it may go on, and `exchange.py` passes it to a
replica. They work from memory, which `offers.py` and `upkeep.py` keep current from another thread.
"""
