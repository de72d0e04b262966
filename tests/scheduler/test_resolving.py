"""A switch is obeyed or refused, and never ignored."""

from dataclasses import fields

import pytest

from benchfleet.scheduler.resolving import WORKLOADS, Resolved, resolve
from benchfleet.schemas.case import Model
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.setting import Method, Setting

WORDS = {
    *("training", "upstream", "capturing_backend", "inference_backend", "dynamic_batch"),
    "no_optimizer",
}


def resolved(metadata=None, **setting):
    model = Model(name="a", metadata=Metadata(**metadata or {}))
    return resolve(model, Setting(**setting), Method(), NamedDevice("cpu", ""))


def test_the_table_names_only_what_a_case_can_ask():
    named = {name for one in WORKLOADS.values() for name in (*one.refuses, *(one.obeys_only or ()))}
    assert named - WORDS <= {one.name for one in fields(Setting)}


@pytest.mark.parametrize(
    ("metadata", "setting", "subject"),
    [
        (
            {"workload": "job"},
            {"backend": "eager", "mode": "training", "nopython": True},
            "nopython",
        ),
        ({"workload": "operator"}, {"batch_size": 2}, "batch_size"),
        ({"step": "train"}, {"mode": "training", "forward_only": True}, "forward_only"),
        ({}, {"mode": "training", "forward_only": True, "optimizer": "adam"}, "optimizer"),
        ({}, {"backend": "aot_eager", "freezing": True}, "freezing"),
        ({}, {"backend": "jit", "dynamic": "shapes"}, "dynamic"),
    ],
)
def test_what_would_be_ignored_is_refused(metadata, setting, subject):
    failure = resolved(metadata, **setting)
    assert (failure.status, failure.code, failure.subject) == ("skipped", "refused", subject)


def test_eager_takes_the_switches_of_the_backend_that_is_set_against_it():
    assert isinstance(resolved(backend="eager", freezing=True, dynamic="shapes"), Resolved)
