"""The deadlines of holds, in virtual time."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from extender._cache.placements import Hold, Successor
from extender._engine.allowances import Allowances
from extender._engine.engine import Filtered
from extender._engine.holds import promised_victims, stand_in_for
from extender._model.pod import EVICTING, Owner
from extender._scheduling.pending.claims import Pin
from extender._scheduling.pending.evictions import deadline_for, encode_evicting
from extender._scheduling.pending.holds import HoldKeeper
from extender._scheduling.pending.queue import PendingPods
from extender._scheduling.room.preemption import Preemption, Victims
from tests.support.clock import VirtualClock
from tests.support.model import NOW, World, make_node, make_pod, make_policy

CAP = {"name": "cap", "plugin": "GroupCap", "args": {"max": 1}}
MOUNT = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


class Scene(World):
    """It stands in for the watch of claims as well."""

    is_loading = False

    def __init__(self):
        self.clock, self.shown = VirtualClock(NOW), Pin(settled=False)
        super().__init__([CAP], [make_node("a"), make_node("b")], clock=self.clock)
        self.pending = PendingPods(self.engine)
        self.pending.note_scheduler(make_pod("any"))
        self.keeper = HoldKeeper(self.engine, self, self.pending, self.clock)

    def want(self, pod):
        pass

    def pin(self, pod):
        return self.shown if pod.spec.claims else Pin()

    def passes(self, pod, result):
        return self.keeper.try_keep_place(self.pending.note_call(pod), pod, result)

    def event(self, *event):
        pass

    def after(self, seconds):
        self.clock.now += seconds
        self.add(*self.cache.pending.values())
        self.pending.expire()
        self.keeper.refresh()
        return {hold.pod.name: hold.pod.node_name for hold in self.cache.holds.values()}


@pytest.fixture
def scene():
    return Scene()


def nominee(name, priority=10, created=NOW):
    return make_pod(name, {"nominated_node": "a", "priority": priority, "created": created})


def test_a_nomination_lasts_while_its_victim_terminates_and_30_seconds_more(scene):
    victim = make_pod("victim", {"terminating": True}, node="a")
    scene.add(victim, nominee("urgent"))
    assert all(scene.after(20) == {"urgent": "a"} for _ in range(9))
    scene.cache.on_pod(victim, None)
    assert scene.after(29) == {"urgent": "a"}
    assert scene.after(1) == {}
    scene.add(make_pod("later", {"terminating": True}, node="a"))
    assert scene.after(1) == {}, "a standing nomination is not revived"


@pytest.mark.parametrize(("priority", "feasible"), [(9, ["b"]), (10, ["b"]), (11, ["a", "b"])])
def test_a_nominee_counts_against_equal_and_lower_priority(scene, priority, feasible):
    scene.add(nominee("urgent"))
    scene.after(0)
    assert scene.filter(make_pod("rival", {"priority": priority})) == feasible


def test_among_equal_nominees_the_older_wins(scene):
    older, younger = nominee("older"), nominee("younger", created=NOW + 1)
    scene.add(younger, older)
    scene.after(0)
    assert (scene.filter(older, ["a"]), scene.filter(younger, ["a"])) == (["a"], [])


def test_a_choice_that_never_shows_keeps_rivals_waiting_for_ten_seconds(scene):
    db, rival = make_pod("db", volumes=MOUNT), make_pod("rival")
    scene.add(db)
    assert scene.passes(db, scene.engine.filter(db, "ab"))
    scene.after(9)
    assert not scene.keeper.may_bind(rival, "a")
    scene.after(1)
    assert scene.keeper.may_bind(rival, "a")


def test_a_choice_that_shows_is_held_until_kube_scheduler_would_have_given_up(scene):
    scene.add(db := make_pod("db", volumes=MOUNT))
    scene.passes(db, scene.engine.filter(db, "ab"))
    scene.shown = Pin(node="b", settled=False, chosen_at=NOW)
    assert scene.after(600) == {"db": "b"}
    assert scene.keeper.may_bind(make_pod("rival"), "a")
    assert scene.after(60) == {}


def test_a_new_binder_looks_again_for_the_place_of_a_bound_volume(scene):
    scene.add(departed := make_pod("departed", node="b"), make_pod("db", volumes=MOUNT))
    scene.shown = Pin(node="b", chosen_at=NOW)
    assert scene.after(1) == {}
    scene.cache.on_pod(departed, None)
    assert scene.after(10) == {}

    scene.keeper.start_afresh()

    assert scene.after(0) == {"db": "b"}


def test_a_hold_that_rests_on_a_verb_alone_is_nothing_that_a_successor_could_watch(scene):
    db = make_pod("db", volumes=MOUNT)
    scene.passes(db, scene.engine.filter(db, "ab"))
    scene.add(db)
    scene.after(15)
    assert scene.keeper.is_ahead_of_watches(), "the choice has not shown"
    scene.shown = Pin(node="b", settled=False, chosen_at=NOW)
    scene.after(0)
    assert not scene.keeper.is_ahead_of_watches()
    unseen = make_pod("unseen", volumes=MOUNT)
    scene.passes(unseen, scene.engine.filter(unseen, "ab"))
    assert scene.keeper.is_ahead_of_watches(), "the pod has not shown"


def test_a_hold_ends_when_kube_schedulers_own_filters_refuse_the_pod(scene):
    scene.shown = Pin(node="b", settled=False, chosen_at=NOW)
    scene.add(db := make_pod("db", volumes=MOUNT))
    assert scene.after(0) == {"db": "b"}
    scene.add(replace(db, scheduling_message="0/2 nodes are available: 2 Insufficient cpu."))
    assert scene.after(0) == {}


@pytest.mark.parametrize("lag", [0, 9])
@pytest.mark.parametrize("shown_first", [False, True])
def test_a_refusal_from_before_the_filter_does_not_end_its_hold(scene, lag, shown_first):
    """kube-scheduler can retry at once, with a copy of the pod that lacks its last refusal."""
    chosen = Pin(node="b", settled=False, chosen_at=NOW)
    scene.add(db := make_pod("db", volumes=MOUNT))
    scene.passes(db, scene.engine.filter(db, "ab"))
    if shown_first:
        scene.shown = chosen
    scene.after(lag)

    scene.add(replace(db, scheduling_message='0/2 nodes are available: claim "data" not found.'))

    held = scene.after(0)
    assert held or not scene.keeper.may_bind(make_pod("rival"), "b")
    scene.shown = chosen
    assert scene.after(0) == scene.after(60) == {"db": "b"}
    scene.add(replace(db, scheduling_message="0/2 nodes are available: 2 Insufficient cpu."))
    assert scene.after(0) == {}


def test_a_younger_hold_does_not_take_the_place_of_a_volume(scene):
    db, rival = make_pod("db", volumes=MOUNT), make_pod("rival")
    scene.add(db, rival)
    scene.passes(db, scene.engine.filter(db, "ab"))
    scene.passes(rival, Filtered(["a"], shortlist=["a"]))

    assert not scene.keeper.may_bind(rival, "a")
    assert scene.keeper.may_bind(db, "a")
    assert scene.engine.check(db, "a") is None


def test_a_nominee_does_not_contend_with_its_own_hold(scene):
    scene.engine.apply(make_policy([CAP | {"args": {"max": 2}}]))
    db = make_pod("db", volumes=MOUNT)
    urgent = make_pod("urgent", {"nominated_node": "a"}, volumes=MOUNT)
    scene.add(db, urgent)
    scene.after(0)

    assert scene.passes(db, scene.engine.filter(db, "ab"))
    assert scene.passes(urgent, scene.engine.filter(urgent, "a"))


def test_a_forged_record_hides_no_victims_and_is_not_renewed(scene):
    scene.engine.apply(make_policy([CAP | {"preempt": True}]))
    ending = {"terminating": True, "deletion_deadline": NOW + 10**6}
    scene.add(
        make_pod("on-a", node="a"), make_pod("on-b", node="b"), make_pod("own", ending, node="b")
    )
    record = {"node": "a", "victims": ["on-a", "on-b", "own"], "deadline": "2999-01-01T00:00:00Z"}
    scene.add(make_pod("forger", {"priority": 1}, annotations={EVICTING: json.dumps(record)}))

    assert scene.after(0) == {"forger": "a"}
    assert promised_victims(scene.cache, make_pod("peer", {"priority": 1})) == ["on-a"]
    assert promised_victims(scene.cache, make_pod("urgent", {"priority": 2})) == []
    assert scene.after(30) == {}


def test_an_endless_grace_period_gives_a_deadline_that_can_be_written():
    victim = make_pod("victim", node="a", terminationGracePeriodSeconds=999_999_999_999)
    assert "2027-" in encode_evicting(Hold(victim, "eviction", deadline_for([victim], NOW)))


@pytest.mark.parametrize(("nominated", "answer"), [(True, {"b": Victims(["v2"])}), (False, {})])
def test_no_running_pod_is_added_where_one_that_is_leaving_would_do(scene, nominated, answer):
    limit = {"max": 3 if nominated else 2, "topologyKey": "kubernetes.io/os"}
    scene.engine.apply(make_policy([CAP | {"args": limit}]))
    for name in "ab":
        scene.cache.on_node(None, make_node(name, labels={"kubernetes.io/os": "linux"}))
    ending = {"terminating": True, "deletion_deadline": NOW + 30}
    scene.add(make_pod("v1", ending, node="a"), make_pod("v2", node="b"), make_pod("v3", node="b"))
    scene.add(*[nominee("first")] * nominated)
    scene.after(0)
    verb = Preemption(
        scene.engine, None, scene.keeper.nominations, scene.pending, None, scene, scene.clock
    )
    second = scene.pending.note_call(make_pod("second", {"priority": 10}))

    assert verb.review(second, {"b": Victims(["v2"])}, Allowances(scene.engine, [], [])) == answer


def test_a_hold_outlasts_a_failed_bind_of_a_pod_that_the_watch_has_not_shown(scene):
    db = make_pod("db", volumes=MOUNT)
    scene.passes(db, scene.engine.filter(db, "a"))
    scene.shown = Pin(node="a", settled=False, chosen_at=NOW)
    scene.keeper.start_afresh()
    assert scene.keeper.may_bind(db, "a")
    scene.cache.release(scene.engine.admit(db, "a").reservation)

    scene.keeper.start_afresh()  # which has every pod reviewed
    assert scene.after(20) == {"db": "a"}
    scene.keeper.start_afresh()
    assert scene.after(101) == {}


def test_retries_do_not_renew_the_hold_of_a_claim_that_is_never_provisioned(scene):
    scene.add(db := make_pod("db", volumes=MOUNT))
    scene.shown = Pin(node="a", settled=False, chosen_at=float("inf"))
    held = []
    for _ in range(4):
        assert scene.passes(db, scene.engine.filter(db, "a"))
        held.append(bool(scene.after(300)))
    assert held == [True, True, False, False]

    scene.pending.note_refused(scene.pending.note_call(db), ["a"])  # a rival has had the place
    assert scene.passes(db, scene.engine.filter(db, "a"))
    assert scene.after(300) == {"db": "a"}


def stateful(name, uid, **options):
    fields = {"uid": uid, "owner": Owner("StatefulSet", "db", "db-uid")}
    return make_pod(name, fields, **{"volumes": MOUNT} | options)


def test_a_stateful_pods_place_is_kept_for_its_successor_alone(scene):
    scene.shown = Pin()
    scene.add(old := stateful("db-0", "old", node="a"), stateful("db-1", "other", node="b"))
    scene.add(fourth := stateful("db-3", "fourth"))

    scene.cache.on_pod(old, None)

    assert scene.after(2) == {"db-0": "a"}
    assert scene.filter(fourth) == []
    scene.add(new := stateful("db-0", "new"))
    assert (scene.filter(fourth), scene.filter(new)) == ([], ["a"])


@pytest.mark.parametrize(("volumes", "seconds"), [(MOUNT, 20), ([], 0)])
def test_the_place_of_a_stateful_pod_that_does_not_return_is_freed(scene, volumes, seconds):
    scene.add(old := stateful("db-0", "old", node="a", volumes=volumes))
    scene.cache.on_pod(old, None)
    assert scene.after(seconds) == {}


def test_an_inherited_move_takes_its_successor_from_a_lesser_hold(scene):
    scene.shown = Pin()
    scene.add(old := stateful("db-0", "old", node="a"))
    scene.cache.on_pod(old, None)  # on a standby, which knows of no move
    scene.add(new := stateful("db-0", "new"))
    assert scene.after(2) == {"db-0": "a"}

    stand_in = stand_in_for(stateful("db-0", "old", node="b"))
    scene.keeper.keep(Hold(stand_in, "successor", NOW + 600, successor=Successor("db-uid", "db-0")))

    assert list(scene.cache.holds) == ["new"]
    assert scene.filter(new) == ["b"]


def test_only_the_keeper_writes_holds():
    writers = [p.name for p in Path("extender").rglob("*.py") if ".set_hold(" in p.read_text()]
    assert writers == ["holds.py"]


@pytest.mark.parametrize("inherited", [False, True])
def test_an_evictions_hold_ends_30_seconds_after_its_victim_however_early(scene, inherited):
    scene.engine.apply(make_policy([CAP | {"preempt": True}]))
    victim = make_pod("victim", {"terminating": True, "deletion_deadline": NOW + 600}, node="a")
    hold = Hold(make_pod("urgent", {"priority": 1}, node="a"), "eviction", NOW + 630, (victim,))
    notes = {EVICTING: encode_evicting(hold)}
    scene.add(victim, make_pod("urgent", {"priority": 1}, annotations=notes))
    if not inherited:
        scene.keeper.keep(hold)
    assert scene.after(0) == scene.after(100) == {"urgent": "a"}

    scene.cache.on_pod(victim, None)

    assert scene.after(0) == scene.after(29) == {"urgent": "a"}
    assert scene.after(1) == scene.after(1) == {}
