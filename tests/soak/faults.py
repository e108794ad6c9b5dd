"""The faults. Each runs in its own thread, draws from its own generator, and cleans up."""

import secrets
import signal
import threading
import time
from contextlib import ExitStack, suppress

from extender.sandbox import wait_until
from tests.soak.deployment import MAX_STALENESS
from tests.soak.locks import SharedLock
from tests.soak.workload import WORKER_CAPS, rules
from tests.support import etcd, webhook
from tests.support.replicas import LEASE, edit_policy

PATIENCE = 180
_BINDING = ("create", "pods/binding")
_WATCHED = ("pods", "pods", "pods", "nodes", "configmaps")

# How often each comes in a round. Those that stop all scheduling come once.
WEIGHTS = {
    "kill_extender": 1,
    "terminate_extender": 1,
    "pause_extender": 1,
    "kill_scheduler": 1,
    "pause_scheduler": 1,
    "restart_api_server": 1,
    "restore_etcd": 1,
    "rotate_certificate": 3,
    "hang_webhook_on_bindings": 1,
    "hang_webhook_on_pod_updates": 2,
    "hang_webhook_on_lease": 1,
    "fail_over_to_lagging_standby": 2,
    "shut_leaders_gate": 1,
    "expire_watches": 4,
    "throttle": 3,
    "delay_watches": 4,
    "silence_watches": 2,
    "lose_bind_replies": 4,
    "delay_binding": 3,
    "edit_policy": 3,
    "break_policy": 2,
}


def schedule(random):
    """Every kind once, so that the shortest run has them all; then shuffled rounds for ever."""
    names = list(WEIGHTS)
    while True:
        yield from random.sample(names, len(names))
        names = [name for name, weight in WEIGHTS.items() for _ in range(weight)]


class Faults:
    def __init__(self, sandbox, witness, replicas, recorder, churn):
        self._sandbox, self._witness, self._api = sandbox, witness, witness.api
        self._replicas, self._recorder, self._churn = replicas, recorder, churn
        # The first extender leads first, so it warms up at once. It is never ended, so its memory
        # has the whole run to grow in.
        self._mortal = replicas[1].extender
        self._api_server = threading.Lock()
        # A restore has this alone. It is shared by the faults that write to the cluster, and by
        # those that delay a Binding: nothing can stop one that was sent before a restore.
        self._storage = SharedLock()

    def kill_extender(self, random):
        self._end(self._mortal, signal.SIGKILL)

    def terminate_extender(self, random):
        self._end(self._mortal, signal.SIGTERM)

    def pause_extender(self, random):
        """For longer than the Lease lasts, half of the time."""
        with self._storage.shared():
            self._pause(self._leader().extender, random.choice([2, 14]))

    def kill_scheduler(self, random):
        self._end(self._leader().scheduler, signal.SIGKILL)

    def pause_scheduler(self, random):
        """A leader that wakes up deposed goes on calling its extender until it notices."""
        self._pause(self._leader().scheduler, random.choice([2, 8]))

    def restart_api_server(self, random):
        with self._storage.shared(), self._api_server:
            self._sandbox.api_server.restart().wait_ready(PATIENCE)

    def restore_etcd(self, random):
        """The kube-schedulers are restarted, as Kubernetes' manual asks. The extenders are not."""
        with self._storage.alone():
            with self._churn.lock.alone():  # a deletion is two writes, and must not be cut in half
                snapshot, replaced = etcd.snapshot(self._sandbox), self._churn.replaced
            self._edit_policy(random)
            lost = random.randint(1, 40)
            with suppress(TimeoutError):
                wait_until(lambda: self._churn.replaced > replaced + lost, timeout=5)
            with self._churn.paused():
                self._sandbox.api_server.kill()
                self._recorder.stop()
                self._witness.server.kill()
                etcd.restore(self._sandbox, snapshot)
                self._witness.server.restart().wait_ready(PATIENCE)
                self._recorder.start()
                self._sandbox.api_server.restart()
                for replica in self._replicas:
                    replica.scheduler.send_signal(signal.SIGKILL)
                self._sandbox.api_server.wait_ready(PATIENCE)

    def rotate_certificate(self, random):
        """The API server, as one replica sees it, gets a certificate from another authority."""
        random.choice(self._replicas).proxy.rotate_certificate()

    def hang_webhook_on_bindings(self, random):
        self._hang_webhook(random, webhook.BINDINGS, on_failure=random.choice(["Ignore", "Fail"]))

    def hang_webhook_on_pod_updates(self, random):
        """It delays or stops fences and wake-ups."""
        self._hang_webhook(
            random, webhook.POD_UPDATES, on_failure=random.choice(["Ignore", "Fail"])
        )

    def hang_webhook_on_lease(self, random):
        ours = {"name": "ours", "expression": f"request.name == '{LEASE}'"}
        self._hang_webhook(random, webhook.LEASE_UPDATES, matchConditions=[ours])

    def fail_over_to_lagging_standby(self, random):
        leader = self._leader()
        [standby] = (each for each in self._replicas if each is not leader)
        with standby.proxy.hold_events("pods"):
            time.sleep(random.uniform(0.5, 1))
            leader.scheduler.send_signal(signal.SIGTERM)
            time.sleep(MAX_STALENESS - 3)

    def shut_leaders_gate(self, random):
        """It lasts until the leadership has moved, so without giving way the run would stall."""
        leader = self._leader()
        with leader.proxy.fail("list", "nodes", 503), leader.proxy.expire_watches("nodes"):
            leader.proxy.cut_watches("nodes")
            wait_until(lambda: not leader.leads, "giving way", timeout=PATIENCE, interval=0.5)

    def expire_watches(self, random):
        """Events are lost, and the reconnect finds its resourceVersion compacted."""
        proxy, resource = random.choice(self._replicas).proxy, random.choice(_WATCHED)
        with proxy.hold_events(resource):
            time.sleep(random.uniform(0, 1))
            expired = proxy.expire_watches(resource, times=1)
            proxy.cut_watches(resource)
        with expired:
            _wait_for_hit(expired)

    def throttle(self, random):
        with random.choice(self._replicas).proxy.fail("*", "*", 429, retry_after=1) as throttled:
            _wait_for_hit(throttled)
            time.sleep(random.uniform(0.2, 2))

    def delay_watches(self, random):
        resource, lag = random.choice(_WATCHED), random.uniform(0.2, 2)
        with self._on_both(lambda proxy: proxy.lag_events(resource, lag)):
            time.sleep(random.uniform(2, 5))

    def silence_watches(self, random):
        """Either the open sockets only, or their successors too, until the gate has closed."""
        proxy, resource = random.choice(self._replicas).proxy, random.choice(_WATCHED)
        proxy.silence_watches(resource)
        if random.random() < 0.5:
            with proxy.hold_events(resource):
                time.sleep(MAX_STALENESS + 1)

    def lose_bind_replies(self, random):
        """The Binding is stored. Its reply is dropped, is an error, or never comes."""
        lose = random.choice(
            [
                lambda proxy: proxy.drop_reply(*_BINDING, times=5),
                lambda proxy: proxy.fail(*_BINDING, 500, stored=True, times=5),
                lambda proxy: proxy.hold_reply(*_BINDING, times=5),
            ]
        )
        self._hit_bindings(lose, seconds=6)

    def delay_binding(self, random):
        """It reaches the API server late, and mostly after its sender has given up."""
        hang_up, seconds = random.random() < 0.7, random.uniform(0, 8)
        with self._storage.shared():
            self._hit_bindings(lambda p: p.hold(*_BINDING, times=3, hang_up=hang_up), seconds)

    def edit_policy(self, random):
        with self._storage.shared():
            self._edit_policy(random)

    def break_policy(self, random):
        """Were any of it applied, the brokers would have no cap. It stays until the next edit."""
        with self._storage.shared():
            edit_policy(self._api, [{"name": "typo", "plugin": "GroupCup"}, rules(1)[-1]])

    def _edit_policy(self, random):
        edited = rules(random.choice(WORKER_CAPS))
        edited[-1]["weight"] = random.randint(1, 10)
        edit_policy(self._api, edited)

    def _hang_webhook(self, random, rule, **options):
        name = f"hanging-{secrets.token_hex(4)}"
        with self._storage.shared(), webhook.silent_server() as url:
            hanging = webhook.webhook(url, rule, seconds=random.choice([2, 6]), **options)
            self._api.create(
                {"kind": webhook.KIND, "metadata": {"name": name}, "webhooks": [hanging]}
            )
            time.sleep(random.uniform(4, 10))
            self._api.delete(webhook.KIND, name)

    def _leader(self):
        def find():
            return next((each for each in self._replicas if each.leads), None)

        return wait_until(find, "a leader", timeout=PATIENCE, interval=0.2)

    def _end(self, process, number):
        wait_until(lambda: process.running, "a restart", timeout=PATIENCE)
        process.send_signal(number)

    def _pause(self, process, seconds):
        self._end(process, signal.SIGSTOP)
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)

    def _on_both(self, inject):
        stack = ExitStack()
        for replica in self._replicas:
            stack.enter_context(inject(replica.proxy))
        return stack

    def _hit_bindings(self, inject, seconds):
        with inject(self._replicas[0].proxy) as one, inject(self._replicas[1].proxy) as other:
            _wait_for_hit(one, other)
            time.sleep(seconds)


def _wait_for_hit(*faults):
    wait_until(lambda: any(each.hits for each in faults), "a request to fail", timeout=PATIENCE)
