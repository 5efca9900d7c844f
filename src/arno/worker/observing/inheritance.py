"""A checkpoint depends on whatever its attempt had read, so a later attempt checks that before it continues."""

import os

from arno.errors import Damaged
from arno.namespace.observations import IMAGE_STAMP, Finding, saved_parts
from arno.namespace.storage import Storage
from arno.worker.observing import file_states
from arno.worker.observing.conclusion import checker_for
from arno.worker.observing.observer import Observer
from arno.worker.observing.originals import Lacking
from arno.worker.observing.seccomp import Use

_DATA_KINDS = ("file", "variable")


def inherit(observer: Observer, storage: Storage) -> tuple[str, ...]:
    """Give the observer the findings of earlier attempts. Return the addresses of those that are out of date.

    Only the findings of the attempts that still hold are given. If checking one needs something that this attempt
    lacks, set `observer.lack` and look no further.
    """
    job = observer.job
    outdated = []
    for attempt in job.attempt.lineage()[1:]:
        try:
            parts = saved_parts(storage, attempt)
        except Damaged:
            outdated.append(attempt.address)
            continue
        findings = [finding for part in parts for finding in part.findings]
        try:
            is_current = all(_holds(observer, finding) for finding in findings)
        except Lacking as lacking:
            observer.lack = lacking.lack
            break
        if is_current:
            observer.recorder.inherit(list(map(_with_present_stamp, findings)))
            blind_spots = (part.blind_spot for part in parts if part.blind_spot)
            observer.recorder.blind_spot = observer.recorder.blind_spot or next(blind_spots, None)
        else:
            outdated.append(attempt.address)
    return tuple(outdated)


def _holds(observer: Observer, finding: Finding) -> bool:
    """Tell whether the file, the variable or the step's own code that a finding is about is still as it was.

    A finding of any other kind gives True, since its change only keeps the result from being reused. Checking counts as
    a read by this attempt, and may raise `Lacking`.
    """
    job = observer.job
    recorder = observer.recorder
    is_own_code = finding.kind == "code" and not os.path.isabs(finding.name) and job.spec.version is None
    if finding.kind not in _DATA_KINDS and not is_own_code:
        return True
    if finding.kind == "variable":
        recorder.note_variable(finding.name)
        return checker_for(job, recorder.environment).state(finding) == finding.state
    if os.path.isabs(finding.name):
        return _outside_file_holds(observer, finding)
    path = os.path.normpath(os.path.join(recorder.mirror.folder, finding.name))
    recorder.note(Use.READ, recorder.mirror.root + path)
    now = recorder.mirror.found.get(path)
    return bool(now and (now.state == finding.state if finding.state else now.stamp == finding.stamp))


def _outside_file_holds(observer: Observer, finding: Finding) -> bool:
    """Tell whether a file outside the step's folder is still as an earlier attempt found it, by digest or by stamp."""
    status = file_states.look_at(finding.name)
    if isinstance(status, str):
        return False
    if finding.state:
        return checker_for(observer.job, observer.recorder.environment).state(finding) == finding.state
    stamp = file_states.stamp_of(status)
    is_in_image = observer.job.spec.image or IMAGE_STAMP in observer.recorder.environment
    if is_in_image and status.st_dev == os.stat("/").st_dev:  # Each unpacking gives its files a new time of change.
        return stamp.rpartition("-")[0] == finding.stamp.rpartition("-")[0]
    return stamp == finding.stamp


def _with_present_stamp(finding: Finding) -> Finding:
    """Return the finding with its file's present stamp. An unchanged file may have been touched or copied anew."""
    if finding.kind != "file" or not os.path.isabs(finding.name):
        return finding
    status = file_states.look_at(finding.name)
    return finding if isinstance(status, str) else finding._replace(stamp=file_states.stamp_of(status))
