"""The pods that the tests schedule."""

from collections import Counter

from e2e.tools import condition, create, get, is_ready, wait


class Workloads:
    """One test's namespace. Its pods are one group to the rules in policy.yaml."""

    def __init__(self, namespace):
        self.namespace = namespace

    def pod(self, name, *, rule="none", annotations=None, **spec):
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": self.namespace,
                "labels": {"group": self.namespace, "rule": rule},
                "annotations": annotations or {},
            },
            "spec": {
                "schedulerName": "extender-scheduler",
                "automountServiceAccountToken": False,
                "containers": [{"name": "main", "image": "registry.k8s.io/pause:3.10.1"}],
                **spec,
            },
        }

    def deploy(self, replicas, **options):
        pod = self.pod("web", **options)
        labels, annotations = pod["metadata"]["labels"], pod["metadata"]["annotations"]
        template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod["spec"]}
        create(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "web", "namespace": self.namespace},
                "spec": {
                    "replicas": replicas,
                    "selector": {"matchLabels": labels},
                    "template": template,
                },
            }
        )

    def pods(self):
        return get("pods", "-n", self.namespace)["items"]

    def bound(self):
        return [pod for pod in self.pods() if node_of(pod)]

    def pending(self):
        return [pod for pod in self.pods() if not node_of(pod)]

    def settle(self, *, running, refused=0, by=None):
        """Waits for that many pods to run, or too many, and for rule `by` to refuse the rest.

        Returns how many run on each node, the fullest first.
        """

        def settled():
            pods = self.pods()
            ready = [pod for pod in pods if is_ready(pod)]
            rest = [pod for pod in pods if f"rule {by}:" in scheduling_message(pod)]
            decided = len(pods) == len(ready) + len(rest) == running + refused
            return decided and len(ready) >= running and ready

        ready = wait(settled, f"{running} pods to run and {refused} to be refused")
        return sorted(Counter(map(node_of, ready)).values(), reverse=True)


def name_of(pod):
    return pod["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def scheduling_message(pod):
    return condition(pod, "PodScheduled").get("message", "")
