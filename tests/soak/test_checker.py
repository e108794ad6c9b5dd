"""The checker finds each kind of violation in a small history, and nothing in its lawful twin."""

from tests.soak import checker
from tests.soak.history import Cap, Change, Claim, Node, Plan, Pod

STALENESS = 10


def history(*steps):
    """Each step is a time, a name and a state; the cluster starts with a cap of 1 and one node."""
    steps = [(0, "plan", Plan(1, {"broker": Cap(1)})), (0, "node-a", Node("east")), *steps]
    return [
        Change(revision, time, name.split("-")[0].title(), name, state)
        for revision, (time, name, state) in enumerate(steps, 1)
    ]


def pending(time, name, group=""):
    return time, name, Pod(name, "broker", group, created=time)


def bound(time, name, node="node-a", group=""):
    created = pending(time, name, group)
    return created, (time, name, created[2]._replace(node=node))


def broken_caps(*steps):
    return checker.broken_caps(history(*steps), STALENESS)


def stranded(*steps):
    changes = history(*steps)
    return checker.stranded_pods(changes, checker.waits_with_room(changes))


def test_bind_over_a_cap_is_found_even_if_the_occupant_leaves_right_after():
    assert broken_caps(*bound(1, "pod-1"), *bound(2, "pod-2"), (2, "pod-1", None)) == [
        "revision 6: pod-2 was bound to node-a, where its group had 1 of 1"
    ]
    assert not broken_caps(*bound(1, "pod-1"), (2, "pod-1", None), *bound(2, "pod-2"))
    assert not broken_caps(*bound(1, "pod-1"), *bound(2, "pod-2", group="other"))


def test_pod_on_a_recreated_node_still_counts():
    recreated = (2, "node-a", None), (3, "node-a", Node())
    assert broken_caps(*bound(1, "pod-1"), *recreated, *bound(4, "pod-2"))


def test_zone_cap_counts_across_the_nodes_of_a_zone():
    def second_pod_in(zone):
        setting = (0, "plan", Plan(2, {"broker": Cap(1, True)})), (0, "node-b", Node(zone))
        return broken_caps(*setting, *bound(20, "pod-1"), *bound(21, "pod-2", "node-b"))

    assert second_pod_in("east")
    assert not second_pod_in("west")


def test_looser_plan_excuses_a_bind_only_while_a_replica_may_still_have_it():
    plans = (1, "plan", Plan(2, {"broker": Cap(2)})), (2, "plan", Plan(3, {"broker": Cap(1)}))
    assert not broken_caps(*plans, *bound(3, "pod-1"), *bound(11, "pod-2"))
    assert broken_caps(*plans, *bound(3, "pod-1"), *bound(13, "pod-2"))


def test_pod_left_pending_is_found_only_if_it_has_room():
    full = *bound(1, "pod-1"), pending(2, "pod-2")
    assert not stranded(*full)
    assert not stranded(*full, (3, "node-b", Node(cordoned=True)))
    assert stranded(*full, (3, "pod-1", None)) == ["pod-2 has room and is pending"]
    assert stranded(*full, (3, "plan", Plan(2, {"broker": Cap(2)})))


def test_long_wait_with_room_is_found_even_if_the_pod_is_bound_in_the_end():
    def freed_at(time):
        waiting = *bound(1, "pod-1"), pending(2, "pod-2")
        return stranded(*waiting, (time, "pod-1", None), bound(303, "pod-2")[1])

    assert freed_at(3) == ["pod-2 was pending with room for 300s"]
    assert not freed_at(300)


def test_pod_that_a_restore_brings_back_bound_is_no_bind_but_counts():
    first, second = bound(1, "pod-1"), bound(3, "pod-2")
    lost = *first, (2, "pod-1", None), *second
    restored = *lost, (4, "pod-2", None), (4, *first[1][1:]), (4, *second[0][1:])
    assert not broken_caps(*restored)
    assert broken_caps(*restored, (5, *second[1][1:]))


def test_pod_pinned_to_a_full_zone_is_found():
    def with_rival_on(node):
        setting = (0, "plan", Plan(2, {"broker": Cap(1, True)})), (0, "node-b", Node("west"))
        pinned = (
            (1, "claim-1", Claim("node-a")),
            (1, "pod-1", Pod("1", "broker", "", claim="claim-1")),
        )
        rival = Pod("2", "broker", "", node=node, claim="claim-2")
        return history(*setting, *pinned, (2, "pod-2", rival))

    assert checker.pinned_where_refused(with_rival_on("node-a")) == [
        "revision 7: pod-1 is pinned to the zone of node-a, which is full"
    ]
    assert not checker.Cluster.after(with_rival_on("node-a")).pending_with_room()
    assert not checker.pinned_where_refused(with_rival_on("node-b"))


def eviction_faults(*, cap=2, priority=1, victims=("low-1",), evicted=("low-1",), **low):
    occupants = {uid: Pod(uid, "broker", "", node="node-a", **low) for uid in ("low-1", "low-2")}
    urgent = Pod("urgent", "broker", "", priority=priority)
    steps = [
        (0, "plan", Plan(2, {"broker": Cap(cap, preempt=True)})),
        *((1, f"pod-{uid}", each) for uid, each in occupants.items()),
        (2, "pod-urgent", urgent),
        (3, "pod-urgent", urgent._replace(victims=victims)),
        *((4, f"pod-{uid}", occupants[uid]._replace(evicted=True)) for uid in evicted),
    ]
    found = checker.evictions(history(*steps), STALENESS)
    return [each and each.partition("was evicted ")[2] for each in found]


def test_each_kind_of_needless_eviction_is_found():
    both = "low-1", "low-2"
    assert eviction_faults() == [None]
    assert eviction_faults(victims=()) == ["for nobody"]
    assert eviction_faults(priority=0) == ["for pod-urgent, whose priority is no higher"]
    assert eviction_faults(guarded=True, ready=True) == ["past its budget"]
    assert eviction_faults(cap=3) == ["for pod-urgent, which had room"]
    twice = eviction_faults(victims=both, evicted=both)
    assert twice == [None, "for pod-urgent, which has had a victim"]


def test_pod_left_pending_beside_one_that_it_may_evict_is_found():
    def beside(**occupant):
        plan = 0, "plan", Plan(2, {"broker": Cap(1, preempt=True)})
        low = 1, "pod-1", Pod("1", "broker", "", node="node-a", **occupant)
        return stranded(plan, low, (2, "pod-2", Pod("2", "broker", "", priority=1)))

    assert beside() == ["pod-2 has room and is pending"]
    assert not beside(guarded=True)
    assert not beside(priority=1)


def test_each_difference_between_a_cache_and_the_list_is_found():
    pods = {"web": Pod("uid", "", "", node="a"), "lost": Pod("other", "", "", node="gone")}
    listed = pods, {"a": Node(cordoned=True)}, Plan(2, {})
    status = {
        "placements": {"a": ["uid"]},
        "orphans": [{"pod": "default/lost", "node": "gone"}],
        "draining": [{"node": "a"}],
        "planVersion": 2,
    }
    assert not checker.cache_differences(status, *listed)
    for wrong in (
        {"placements": {"a": []}},
        {"placements": {"a": ["uid", "uid"]}},
        {"placements": {"a": ["uid"], "gone": []}},
        {"orphans": []},
        {"draining": []},
        {"planVersion": 1},
    ):
        assert len(checker.cache_differences(status | wrong, *listed)) == 1


def test_leftover_reservation_or_hold_is_found():
    status = {"reserved": [{"pod": "web", "node": "a"}], "holds": [{"pod": "db", "node": "b"}]}
    assert checker.leaked_reservations(status) == [
        "web is still reserved on a",
        "db is still held on b",
    ]


def gpu_steps(*shares):
    """Each share is a card, or None, and its MiB. The node has five cards."""
    steps = [(0, "node-g", Node(pool="gpu", cards=tuple((card, 16_000) for card in "vwxyz")))]
    for index, (card, mib) in enumerate(shares):
        pod = Pod(str(index), "model", "", pool="gpu", gpu_memory=mib)
        steps += [
            (1, f"pod-{index}", pod),
            (1, f"pod-{index}", pod._replace(node="node-g", card=card)),
        ]
    return steps


def test_overcommitted_card_or_quota_is_found():
    def last_fault(*shares):
        *earlier, last = checker.gpu_binds(history(*gpu_steps(*shares)))
        assert not any(earlier)
        return last and last.split(" ", 3)[3]

    three_cards = [(card, 16_000) for card in "vwx"]
    assert last_fault(("v", 10_000), ("v", 6_000)) is None
    assert last_fault(("v", 10_000), ("v", 6_001)) == "overcommitted the card v"
    assert last_fault(*three_cards, ("y", 2_000)) is None
    assert last_fault(*three_cards, ("y", 2_001)) == "overcommitted the quota"
    assert last_fault((None, 1)) == last_fault(("other", 1)) == "got no card of its node"


def test_gpu_pod_left_pending_is_found_only_if_a_card_and_the_quota_have_room():
    def wanting(mib):
        return stranded(*gpu_steps(*[(card, 16_000) for card in "vwx"], ("y", mib))[:-1])

    assert wanting(2_000) == ["pod-3 has room and is pending"]
    assert not wanting(2_001)


def move_faults(*after, sibling_on="node-a", **sibling):
    moved = Pod("old", "broker", "", node="node-a", ready=True, moving_to="node-b")
    other = moved._replace(uid="other", node=sibling_on, moving_to=None, **sibling)
    before = (1, "pod-1", moved), (1, "pod-2", other)
    evicted = (2, "pod-1", moved._replace(evicted=True)), (3, "pod-1", None)
    changes = history(*before, *evicted, *after)
    assert not checker.evictions(changes, STALENESS)
    return [each and each.rpartition(": ")[2] for each in checker.moves(changes)]


def test_each_kind_of_vain_move_is_found():
    landing = bound(4, "pod-1", "node-b")
    assert move_faults(*landing) == [None]
    assert move_faults(pending(4, "pod-1")) == ["the successor of pod-1 never landed"]
    assert move_faults(*bound(4, "pod-1", "node-c")) == [
        "pod-1 was to move to node-b, and not node-c"
    ]
    assert move_faults(*bound(4, "pod-3", "node-b")) == [
        "pod-3 took the place that pod-1 was moved to"
    ]
    assert move_faults(*landing, ready=False) == ["pod-1 was moved while a sibling was not Ready"]
    assert move_faults(*landing, sibling_on="node-c") == ["pod-1 was moved, though it broke no cap"]


def test_placeholder_is_needless_unless_a_pod_has_just_lacked_a_node():
    def asked_at(time, *steps):
        plan = 0, "plan", Plan(2, {"elastic": Cap(1, scale_up=True)})
        waiting = Pod("1", "elastic", "", pool="elastic")
        placeholder = time, "pod-placeholder", Pod("2", "placeholder", "")
        changes = history(plan, *steps, (1, "pod-1", waiting), (2, "pod-1", None), placeholder)
        [fault] = checker.node_requests(changes)
        return fault

    assert not asked_at(3)
    assert asked_at(60)
    assert asked_at(3, (0, "node-b", Node(pool="elastic")))


def test_each_kind_of_leftover_is_found():
    def left(role, **fields):
        return checker.leftovers({"it": Pod("", role, "", **fields)}, Plan(1, {"broker": Cap(1)}))

    assert left("placeholder") == ["it still asks for a node"]
    assert left("broker", moving_to="a") == ["it is still marked as moving"]
    assert left("web", protected=True)
    assert not left("broker", protected=True)


def test_steady_growth_of_memory_is_found_and_a_warm_up_is_not():
    assert checker.memory_growth([100 + i / 5 for i in range(100)], binds=10_000)
    assert checker.memory_growth([100 + i for i in range(100)], binds=500)
    assert not checker.memory_growth([min(100 + i, 120) for i in range(100)], binds=10_000)
