import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Needs
from arno.backends.slurm.topology import Topology, expand
from arno.namespace.history import Attempt
from arno.placement import learning
from arno.placement.load import Load, Room
from arno.placement.policy import PlacementRequest, place, refusal
from arno.site.site_file import Target
from arno.values import LEVELS
from support.sites import CAMPUS

GB = 10**9
BUSY, DOWN = Load((Room(0, 0, 0),)), Load(down="no answer")


@pytest.mark.parametrize(
    ("request_", "loads", "target", "waiting"),
    [
        (PlacementRequest(Needs(gpus=1)), {"gb10": BUSY}, "xe7745", False),
        (PlacementRequest(Needs(minutes=600)), {"xe7745": DOWN}, "xe9640", False),
        (PlacementRequest(Needs(), "restricted"), {"gb10": BUSY}, "gb10", True),
        (PlacementRequest(Needs(), "restricted"), {"gb10": DOWN}, "gb10", True),
        (PlacementRequest(Needs(gpus=8)), {"xe7745": DOWN, "xe9640": BUSY}, "xe9640", True),
        (PlacementRequest(Needs(), on="dgx"), {}, "dgx", False),
        (PlacementRequest(Needs(), "restricted", on="xe7745"), {}, None, False),
        (PlacementRequest(Needs(arch="arm64", minutes=600)), {}, "gb10", False),
        (PlacementRequest(Needs(gpus=4, interconnect=True, minutes=9000)), {}, None, False),
        (PlacementRequest(Needs(gpus=4, interconnect=True, minutes=9000, resumable=True)), {}, "xe9640", False),
        (PlacementRequest(Needs(), env="cfd"), {}, None, False),
    ],
)
def test_load_overrides_and_limits(request_, loads, target, waiting):
    decision = place(request_, CAMPUS, loads)
    assert decision.target == target
    assert decision.waiting == waiting
    assert ("waits" in decision.reason) == waiting


def test_mpi_prefers_a_cpu_partition():
    cpu = Target(kind="slurm", nodes=8, cpus=64, memory=256 * GB, interconnect=True)
    site = CAMPUS.model_copy(update={"targets": CAMPUS.targets | {"cpu": cpu}})
    assert place(PlacementRequest(Needs(nodes=2, interconnect=True)), site).target == "cpu"


sizes = st.sampled_from([0, 8 * GB, 90 * GB, 1200 * GB])
needs = st.builds(
    Needs,
    cpus=st.sampled_from([1, 24, 120]),
    memory=sizes,
    gpu_memory=sizes,
    gpus=st.integers(0, 17),
    nodes=st.integers(1, 3),
    users=st.sampled_from([1, 50]),
    minutes=st.sampled_from([None, 5, 5000]),
    arch=st.sampled_from([None, None, "arm64", "amd64"]),
    **dict.fromkeys(("resumable", "interconnect", "interactive", "premium", "cpu_ok"), st.booleans()),
) | st.builds(Needs, gpus=st.integers(0, 2), gpu_memory=sizes)
names = st.sampled_from(list(CAMPUS.targets))
requests = st.builds(PlacementRequest, needs, st.sampled_from(LEVELS), on=st.none() | names)
loads = st.dictionaries(names, st.sampled_from([BUSY, DOWN]))


@given(requests, loads, st.fixed_dictionaries(dict.fromkeys(CAMPUS.targets, st.sampled_from(LEVELS))))
def test_data_never_lands_on_an_uncleared_target(request_, loads, clearances):
    targets = {
        name: target.model_copy(update={"clearance": clearances[name]}) for name, target in CAMPUS.targets.items()
    }
    chosen = place(request_, CAMPUS.model_copy(update={"targets": targets}), loads).target
    assert chosen is None or LEVELS.index(clearances[chosen]) >= LEVELS.index(request_.sensitivity)


@given(requests, loads)
def test_the_chosen_target_always_fits(request_, loads):
    decision, needs = place(request_, CAMPUS, loads), request_.needs
    assert (decision.target is None) == (place(request_, CAMPUS).target is None)
    if decision.target:
        target = CAMPUS.targets[decision.target]
        assert needs.nodes <= decision.nodes <= target.nodes
        assert needs.gpus <= decision.nodes * target.gpus
        assert needs.cpus <= target.cpus
        assert needs.memory + target.unified_memory * needs.gpus * needs.gpu_memory <= target.memory
        assert not needs.gpus or target.unified_memory or needs.gpu_memory <= target.gpu_memory
        assert needs.arch in (None, target.arch)
        assert needs.interconnect <= target.interconnect
        assert needs.users <= (target.max_users or needs.users)
        assert needs.resumable or (needs.minutes or 0) <= (target.max_minutes or float("inf"))


def attempt(**fields):
    return Attempt.model_construct(
        **{"state": "done", "key": "k", "target": "gb10", "needs": Needs(), "started": 1, "ended": 2} | fields
    )


@pytest.mark.parametrize(
    ("earlier", "target"),
    [(attempt(), "gb10"), (attempt(peak_memory=95 * GB), "xe7745"), (attempt(ended=3600), "xe7745")],
)
def test_recorded_peaks_and_durations_move_a_step(earlier, target):
    assert place(learning.refine(PlacementRequest(Needs()), CAMPUS, [earlier]), CAMPUS).target == target


def test_running_out_of_gpu_memory_asks_for_a_larger_gpu_while_there_is_one():
    wanted = Needs(gpus=2)
    raised = learning.escalate(
        PlacementRequest(wanted), CAMPUS, attempt(state="gpu_memory", target="xe9640", needs=wanted)
    )
    assert 80 * GB < raised.needs.gpu_memory <= 96 * GB
    assert learning.escalate(raised, CAMPUS, attempt(state="gpu_memory", target="xe7745", needs=raised.needs)) is None


def learned(history, input_bytes):
    return learning.refine(PlacementRequest(Needs()), CAMPUS, history, input_bytes).needs.memory / GB


def test_learned_memory_follows_the_size_of_the_input():
    large = attempt(peak_memory=50 * GB, input_bytes=10 * GB, needs=Needs(memory="60GB"))
    assert [learned([large], size) for size in (GB // 100, GB, 9 * GB, 100 * GB)] == [0, 6, 60, 60]
    small = attempt(peak_memory=10 * GB, input_bytes=GB)
    assert [learned([small, large], size) for size in (GB, 3 * GB, 10 * GB)] == [12, 18, 60]


def test_learned_memory_falls_after_three_smaller_attempts():
    first = [attempt(key="a", peak_memory=50 * GB, needs=Needs(memory="64GB")), attempt(key="a", state="memory")]
    later = attempt(peak_memory=5 * GB, needs=Needs(memory="64GB"))
    assert [learned([later] * count + first, 0) for count in range(4)] == [64, 64, 64, 6]


def test_a_step_that_outgrows_the_default_memory_of_slurm_asks_for_more_than_that():
    wanted = Needs(cpus=2, interconnect=True)
    raised = learning.escalate(PlacementRequest(wanted), CAMPUS, attempt(state="memory", target="xe9640", needs=wanted))
    assert raised.needs.memory == 2 * 2 * 4 * GB


@pytest.mark.parametrize(("reserved", "peak", "asked"), [(4, 4, [32, 67.5]), (0, 0, []), (4, 80, [])])
def test_unified_memory_is_tried_again_only_while_the_machine_has_more(reserved, peak, asked):
    desk = CAMPUS.targets["gb10"].model_copy(update={"memory": 90 * GB})
    site = CAMPUS.model_copy(update={"targets": CAMPUS.targets | {"gb10": desk}})
    request, found = PlacementRequest(Needs(gpus=1, gpu_memory=reserved * GB)), []
    while True:
        ended = attempt(state="gpu_memory", needs=request.needs, peak_gpu_memory=peak * GB)
        if place(request := learning.escalate(request, site, ended), site).target != "gb10":
            break
        found.append(request.needs.gpu_memory / GB)
    assert found == asked
    assert place(request, site).target == "xe7745"


TREE = Topology.parse(
    "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[01-02]\nSwitchName=b Level=0 LinkSpeed=1 Nodes=n[03-04]\n"
    "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[01-04] Switches=a,b"
)
BLOCKS = Topology.parse(
    "BlockName=r1 BlockIndex=0 Nodes=n[01-18] BlockSize=18\nBlockName=r2 BlockIndex=1 Nodes=n[19-36] BlockSize=18\n"
    "AggregatedBlock=r[1-2] BlockIndex=2 Nodes=n[01-36] BlockSize=36"
)


@pytest.mark.parametrize(
    ("topology", "nodes", "version", "flags"),
    [
        (TREE, 2, (22, 5), ["--switches=1"]),
        (TREE, 3, (22, 5), ["--switches=2"]),
        (BLOCKS, 16, (24, 5), ["--segment=16"]),
        (BLOCKS, 24, (25, 11), ["--segment=12"]),
        (BLOCKS, 16, (23, 11), []),
        (Topology.parse(""), 2, (25, 11), []),
    ],
)
def test_topology_flags(topology, nodes, version, flags):
    assert topology.flags(nodes, expand("n[01-36]"), version) == flags


def test_a_span_is_reported_only_for_nodes_that_are_apart():
    assert TREE.span(["n01", "n02"]) is None
    assert BLOCKS.span(["n18", "n19"]) == "spans 2 blocks: r1, r2"


def test_a_list_of_hosts_is_expanded():
    assert expand("r[1-2]n[08-09,11],dgx1") == ["r1n08", "r1n09", "r1n11", "r2n08", "r2n09", "r2n11", "dgx1"]


@pytest.mark.parametrize("barred_by_packages", [0, 1, len(CAMPUS.targets)])
def test_other_packages_are_advised_only_if_packages_bar_a_target(barred_by_packages):
    reasons = tuple((name, f"the reason of {name}") for name in CAMPUS.targets)
    request = PlacementRequest(
        Needs(), lacks_packages=reasons[:barred_by_packages], unserved=reasons[barred_by_packages:]
    )
    message = refusal("fit", request, CAMPUS, place(request, CAMPUS))
    assert ("Declare other versions" in message) == bool(barred_by_packages)
