"""Finds the queue configuration in the values of YuniKorn's Helm chart."""

from collections.abc import Iterator

from playhead.inputs.documents.loader import Document

DEFAULTS_KEY = "yunikornDefaults"  # the chart renders it as the data of the ConfigMap yunikorn-defaults
DEPRECATED_KEY = "configuration"  # the text of queues.yaml, in the chart before 1.2
_OTHER_CHART_KEYS = ("embedAdmissionController", "enableSchedulerPlugin", "admissionController", "image")
_MAX_DEPTH = 4  # an Argo CD Application has the values under spec.source.helm.valuesObject


def find_helm_values(documents: list[Document]) -> Document | None:
    """Return the mapping that holds the chart's values: a document, or a part of one as for a subchart."""
    candidates = [values for document in documents for values in _find_values(document)]
    if len(candidates) > 1:
        raise candidates[1].build_error(f"{DEFAULTS_KEY} is given twice; keep the one to use", DEFAULTS_KEY)
    if candidates:
        return candidates[0]
    first = documents[0]
    keys = first.data if isinstance(first.data, dict) else {}
    is_values = DEPRECATED_KEY in keys or any(key in keys for key in _OTHER_CHART_KEYS)
    return first if is_values else None


def _find_values(document: Document) -> Iterator[Document]:
    if not isinstance(document.data, dict):
        return
    if DEFAULTS_KEY in document.data:
        yield document
    elif len(document.path) < _MAX_DEPTH:
        for key in document.data:
            yield from _find_values(document.get_child(key))
