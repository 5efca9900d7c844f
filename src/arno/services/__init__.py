"""Keeping a model served, and calling it. A service is a run that does not end, and a replica is one of its calls.

`controller.py` is that run's loop, and `scaling.py` and `objectives.py` make its decisions. `changes.py` has what people
do to a service. `router.py` chooses a replica for a request, for the portal's gateway and for steps alike.
"""
