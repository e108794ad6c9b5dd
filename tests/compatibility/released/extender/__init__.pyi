# Written by `python -m tests.compatibility b5fc72f`.
class Args:
    ...
class Duration:
    def __new__(cls, text): ...
    def __getnewargs__(self): ...
class Quantity:
    def __new__(cls, text): ...
class PolledFeed:
    required: object
    value: object
    def __init__(self, fetch, *, every, max_age=None, required=True): ...
class WatchFeed:
    required: object
    def __init__(self, api_version, plural, *, into=_DICT, namespace='', on_change=None, required=True): ...
    def __getitem__(self, key): ...
    def __iter__(self): ...
    def __len__(self): ...
class Plugin:
    def __init__(self, args): ...
    args: object
    def filter(self, pod, node): ...
    def score(self, pod, node): ...
    def figures(self, pod, node): ...
    def node_added(self, node): ...
    def node_removed(self, node): ...
    def pod_added(self, pod, node): ...
    def pod_removed(self, pod, node): ...
    def shape(self, pod): ...
    def domain(self, node): ...
    def expires(self, node): ...
    def now(self): ...
    def matches(self, pod): ...
    def list_objects(self, api_version, plural): ...
class Node:
    name: object
    uid: object
    resource_version: object
    labels: object
    annotations: object
    taints: object
    allocatable: object
    draining: object
    pods: object
    requests: object
    limits: object
    decode_error: object
    key: object
class Owner:
    kind: object
    name: object
    uid: object
class Pod:
    namespace: object
    name: object
    uid: object
    resource_version: object
    labels: object
    annotations: object
    owner: object
    scheduler_name: object
    node_name: object
    priority: object
    priority_class_name: object
    tolerations: object
    images: object
    requests: object
    limits: object
    limits_or_requests: object
    limited: object
    created: object
    scheduled: object
    ready: object
    terminating: object
    finished: object
    scheduling_message: object
    decode_error: object
    key: object
def format_amount(resource, amount): ...
def parse_quantity(quantity): ...
class Taint:
    key: object
    value: object
    effect: object
class Toleration:
    key: object
    operator: object
    value: object
    effect: object
    def tolerates(self, taint): ...
