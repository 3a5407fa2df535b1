"""Service accounts with permissions of a test's choosing."""

from tests.support.chart import create_account_token, render_rbac_objects

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def get_chart_rules(kind):
    """Return the rules of the chart's `kind`, which is ClusterRole or Role."""
    return render_rbac_objects()[kind]["rules"]


def grant_role(kube, name, kind, rules):
    scope = RBAC if kind == "ClusterRole" else f"{RBAC}/namespaces/default"
    named = {"metadata": {"name": name}}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    binding = {"roleRef": {"kind": kind, "name": name}, "subjects": [subject]}
    kube.call_api("POST", f"{scope}/{kind.lower()}s", named | {"rules": rules})
    kube.call_api("POST", f"{scope}/{kind.lower()}bindings", named | binding)


def create_account(kube, name, rules):
    """Create a service account with `rules` in every namespace. Return the options that use it."""
    kube.call_api("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}})
    grant_role(kube, name, "ClusterRole", rules)
    return "--kubeconfig", kube.write_kubeconfig(name, kube.url, create_account_token(kube, "default", name))
